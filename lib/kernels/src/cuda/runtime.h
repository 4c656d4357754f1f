#pragma once

#include <string_view>

#include <cuda_runtime_api.h>

#include "plait/kernels/device.h"

// What every use of CUDA's runtime needs.

namespace plait::cuda {

/// Throws unless `status` is success. `action` completes "CUDA cannot ...".
void check(cudaError_t status, std::string_view action);

/// For destructors, which cannot throw. A lasting fault shows again in the next checked call.
void forgive(cudaError_t status) noexcept;

inline cudaStream_t native(Stream stream) {
  return static_cast<cudaStream_t>(stream.handle);
}

/// Of the current GPU.
int multiprocessor_count();

/// Makes a GPU the thread's current one for a while.
class CurrentGpu {
public:
  explicit CurrentGpu(int index);
  /// For destructors: if the GPU is gone, so is what was to be released.
  CurrentGpu(int index, std::nothrow_t) noexcept { forgive(enter(index)); }
  CurrentGpu(CurrentGpu const &) = delete;
  CurrentGpu &operator=(CurrentGpu const &) = delete;
  ~CurrentGpu();

private:
  cudaError_t enter(int index) noexcept;

  int previous_ = -1; // If it was another.
};

} // namespace plait::cuda
