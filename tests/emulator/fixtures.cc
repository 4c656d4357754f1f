#include "fixtures.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <numeric>

namespace plait::emulator::test {

void ok(cudaError_t status) {
  REQUIRE(status == cudaSuccess);
}

Ints counting(int count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

DeviceInts::DeviceInts(size_t count) : count_(count) {
  ok(cudaMalloc(reinterpret_cast<void **>(&data), count * sizeof(int)));
}

DeviceInts::DeviceInts(Ints const &values) : DeviceInts(values.size()) {
  ok(cudaMemcpy(data, values.data(), count_ * sizeof(int), cudaMemcpyHostToDevice));
  ok(cudaStreamSynchronize(nullptr));
}

Ints DeviceInts::read(cudaStream_t stream) const {
  Ints values(count_);
  ok(cudaMemcpyAsync(values.data(), data, count_ * sizeof(int), cudaMemcpyDefault, stream));
  return values;
}

void set_on(cudaStream_t stream, int *out, int value) {
  ok(launch(fill, {.block = 1, .stream = stream}, out, nullptr, value));
}

std::string only_report() {
  CHECK(cudaDeviceSynchronize() == cudaErrorLaunchFailure);
  std::vector<std::string> const reports = take_reports();
  REQUIRE(reports.size() == 1);
  ok(cudaDeviceSynchronize());
  return reports.front();
}

Ending run_apart(std::function<void()> const &body) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  std::fflush(nullptr);
  pid_t const child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    rlimit const no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGSEGV, SIG_DFL); // In place of doctest's handler.
    dup2(ends[1], STDERR_FILENO);
    body();
    std::_Exit(EXIT_SUCCESS);
  }
  close(ends[1]);
  Ending ending{};
  char buffer[4096];
  for (ssize_t count = 0; (count = ::read(ends[0], buffer, sizeof buffer)) > 0;) {
    ending.errors.append(buffer, count);
  }
  close(ends[0]);
  REQUIRE(waitpid(child, &ending.status, 0) == child);
  return ending;
}

bool contains(std::string const &text, std::string const &part) {
  return text.find(part) != std::string::npos;
}

} // namespace plait::emulator::test
