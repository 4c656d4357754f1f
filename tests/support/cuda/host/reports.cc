#include "support/cuda/host/call.h"

#include <cstdio>
#include <cstdlib>
#include <utility>

namespace plait::emulator {

namespace {

/// Later ones mostly follow from these.
constexpr size_t most_printed = 10;

struct Reports {
  std::mutex lock;
  std::vector<std::string> messages;
};

/// Never destroyed, because static objects call the runtime as the program ends.
Reports &reports() {
  static auto *const instance = new Reports;
  return *instance;
}

/// A bug must fail its test even if the status that told of it was dropped.
[[gnu::destructor]] void fail_if_reports_remain() {
  if (size_t const count = take_reports().size(); count > 0) {
    std::fprintf(stderr, "CUDA emulator: failing because of %zu reports\n", count);
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }
}

} // namespace

void report(std::string message) {
  std::scoped_lock const lock(reports().lock);
  if (reports().messages.size() < most_printed) {
    std::fprintf(stderr, "CUDA emulator: %s\n", message.c_str());
  }
  reports().messages.push_back(std::move(message));
}

std::vector<std::string> take_reports() {
  std::scoped_lock const lock(reports().lock);
  return std::exchange(reports().messages, {});
}

void refuse_after_report() {
  std::scoped_lock const lock(reports().lock);
  refuse_unless(reports().messages.empty(), cudaErrorLaunchFailure);
}

Counts counts() {
  std::scoped_lock const lock(runtime_lock);
  return totals;
}

} // namespace plait::emulator
