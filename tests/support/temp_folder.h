#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

namespace plait::test {

/// A new, empty folder that is removed with all it holds.
class TempFolder {
public:
  TempFolder() {
    std::string name = std::filesystem::temp_directory_path() / "plait-test-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), name);
    }
    path_ = name;
  }
  TempFolder(TempFolder const &) = delete;
  TempFolder &operator=(TempFolder const &) = delete;

  ~TempFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::filesystem::path const &path() const { return path_; }
  std::filesystem::path operator/(std::filesystem::path const &name) const { return path_ / name; }

private:
  std::filesystem::path path_;
};

} // namespace plait::test
