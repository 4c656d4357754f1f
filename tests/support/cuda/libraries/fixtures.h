#pragma once

#include "support/cuda/emulator.h"

#include <doctest/doctest.h>

#include <memory>
#include <ostream>

/// For the tests of the stand-ins.
namespace plait::emulator::fixtures {

/// Device memory, aligned to 256 bytes.
template <class T>
class Array {
public:
  Array(std::initializer_list<T> values) : Array(std::vector<T>(values)) {}

  explicit Array(std::vector<T> const &values) : size_(values.size()) {
    void *memory = nullptr;
    REQUIRE(cudaMalloc(&memory, size_ * sizeof(T)) == cudaSuccess);
    memory_.reset(memory);
    REQUIRE(cudaMemcpy(memory, values.data(), size_ * sizeof(T), cudaMemcpyHostToDevice) ==
            cudaSuccess);
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  }

  T *data() const { return static_cast<T *>(memory_.get()); }

  /// Waits for every stream.
  std::vector<T> read() const {
    std::vector<T> values(size_);
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
    REQUIRE(cudaMemcpy(values.data(), data(), size_ * sizeof(T), cudaMemcpyDeviceToHost) ==
            cudaSuccess);
    return values;
  }

private:
  size_t size_;
  std::unique_ptr<void, decltype(&cudaFree)> memory_{nullptr, cudaFree};
};

/// Runs the queued work, and checks that one bug was reported, with `words` in its message.
inline void check_one_report(std::string const &words) {
  cudaDeviceSynchronize();
  std::vector<std::string> reports = take_reports();
  cudaGetLastError();
  REQUIRE(reports.size() == 1);
  CAPTURE(reports[0]);
  CHECK(reports[0].find(words) != std::string::npos);
}

} // namespace plait::emulator::fixtures
