#pragma once

#include <cuda_runtime_api.h>
#include <doctest/doctest.h>

#include <memory>
#include <vector>

namespace plait::emulator::test {

/// An operand for the tests of the stand-ins: device memory, aligned to 256 bytes.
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

} // namespace plait::emulator::test
