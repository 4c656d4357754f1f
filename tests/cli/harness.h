#pragma once

#include <nlohmann/json_fwd.hpp>
#include <sys/types.h>

#include "support/arrays.h"
#include "support/temp_folder.h"

namespace plait::test {

/// A path that CTest passes in the environment.
std::filesystem::path configured_path(char const *variable);

bool says(std::string_view text, std::string_view part);

struct Outcome {
  int status = -1; ///< If it exited.
  int signal = 0;  ///< If a signal ended it.
  std::string out;
  std::string err;
};

/// The plait program, running in `folder`. `command` is split at its spaces.
class Process {
public:
  Process(std::filesystem::path const &folder, std::string const &command,
          std::filesystem::path const &standard_output = {}, std::string const &term = "xterm");
  Process(Process const &) = delete;
  Process &operator=(Process const &) = delete;
  ~Process();

  void send(int signal) const;
  Outcome wait();

private:
  TempFolder streams_;
  pid_t id_ = 0;
};

/// A folder that holds "model.json", a classifier of 6 features, and "data" for it: 40 samples to
/// train on in batches of 8, and 10 to test on.
struct Workspace {
  Workspace();

  /// Runs a command that must succeed without a warning, and returns what it printed.
  std::string plait(std::string const &command) const;

  /// Checks that a command ends with `status` and one line of error that holds `message`.
  void refuses(int status, std::string const &command, std::string_view message) const;

  std::string read(std::string const &name) const;
  void write(std::string const &name, std::string_view text) const;
  NamedArrays read_tensors(std::string const &name) const;
  void write_tensors(std::string const &name, NamedArrays const &tensors) const;
  std::vector<nlohmann::json> read_log(std::string const &name) const;

  TempFolder folder;
};

} // namespace plait::test
