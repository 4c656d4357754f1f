#include "kernels/sum_of_products.h"

#include <cuda_runtime.h>

namespace plait::test {
namespace {

__global__ void __launch_bounds__(64) sum_of_products(SumOfProducts job) {
  for (int64_t element = threadIdx.x; element < job.count; element += blockDim.x) {
    job.compute(element);
  }
}

} // namespace

bool launch_on_gpu(SumOfProducts const &job, void *stream) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3{1};
  config.blockDim = dim3{64};
  config.stream = static_cast<cudaStream_t>(stream);
  return cudaLaunchKernelEx(&config, sum_of_products, job) == cudaSuccess;
}

} // namespace plait::test
