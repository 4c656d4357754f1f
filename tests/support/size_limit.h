#pragma once

#include <csignal>
#include <tuple>

#include <sys/resource.h>

namespace plait::test {

/// Makes writes fail beyond a size, as they do when a disk fills up.
class SizeLimit {
public:
  explicit SizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    rlimit const limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  SizeLimit(SizeLimit const &) = delete;
  SizeLimit &operator=(SizeLimit const &) = delete;

  ~SizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::ignore = std::signal(SIGXFSZ, handler_);
  }

private:
  void (*handler_)(int);
  rlimit before_{};
};

} // namespace plait::test
