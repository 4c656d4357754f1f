#include "cuda/runtime.h"

#include "plait/op-attrs/format.h"

namespace plait::cuda {
namespace {

/// Whether this process uses the GPU. If that cannot be found out, it is taken to.
bool is_in_use(int gpu) {
  using GetState = int (*)(int gpu, unsigned *flags, int *is_active);
  static GetState const get_state = [] {
    constexpr unsigned version = 12000;
    void *function = nullptr;
    cudaDriverEntryPointQueryResult found{};
    forgive(cudaGetDriverEntryPointByVersion("cuDevicePrimaryCtxGetState", &function, version,
                                             cudaEnableDefault, &found));
    return reinterpret_cast<GetState>(function);
  }();
  unsigned flags = 0;
  int is_active = 1;
  return get_state == nullptr || get_state(gpu, &flags, &is_active) != 0 || is_active != 0;
}

} // namespace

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
  // A thread that never chose a GPU is on GPU 0. Going back would take memory there, on what may be
  // someone else's card.
  previous_ = is_in_use(current) ? current : -1;
  return cudaSetDevice(index);
}

} // namespace plait::cuda
