#include "cuda/runtime.h"

#include "plait/op-attrs/format.h"

namespace plait::cuda {

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) {
    return;
  }
  forgive(status);
  if (status == cudaErrorMemoryAllocation) {
    fail<OutOfMemory>("out of memory: CUDA cannot {}", action);
  }
  fail<Error>("CUDA cannot {}: {}", action, cudaGetErrorString(status));
}

void forgive(cudaError_t status) noexcept {
  if (status != cudaSuccess) {
    // Otherwise the host program's next check would take it for its own.
    static_cast<void>(cudaGetLastError());
  }
}

int multiprocessor_count() {
  int gpu = 0;
  int count = 0;
  check(cudaGetDevice(&gpu), "find the current GPU");
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, gpu), "describe the GPU");
  return count;
}

CurrentGpu::CurrentGpu(int index) {
  check(enter(index), "select the GPU");
}

CurrentGpu::~CurrentGpu() {
  if (previous_ >= 0) {
    forgive(cudaSetDevice(previous_));
  }
}

cudaError_t CurrentGpu::enter(int index) noexcept {
  int current = 0;
  if (cudaError_t const status = cudaGetDevice(&current);
      status != cudaSuccess || current == index) {
    return status;
  }
  previous_ = current;
  return cudaSetDevice(index);
}

} // namespace plait::cuda
