#include <csignal>
#include <cstdio>
#include <new>

#include "options.h"
#include "plait/op-attrs/format.h"
#include "signals.h"
#include "terminal.h"

int main(int argc, char **argv) {
  using namespace plait::cli;
  // A file that outgrows its limit is then an error with a message, and the old one stays.
  std::signal(SIGXFSZ, SIG_IGN);
  int status = 0;
  try {
    if (std::optional<Options> const options = parse_flags(argc, argv)) {
      options->command(*options);
    }
    plait::require<plait::FileError>(stop_requested() ||
                                         (std::fflush(stdout) == 0 && std::ferror(stdout) == 0),
                                     "cannot write to the standard output");
  } catch (UsageError const &error) {
    complain("error", error.what());
    status = 2;
  } catch (std::bad_alloc const &) {
    complain("error", "out of memory");
    status = 1;
  } catch (std::exception const &error) {
    complain("error", error.what());
    status = 1;
  }
  pass_on_stop_signal();
  return status;
}
