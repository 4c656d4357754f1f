#include "cuda/gpu.h"

#include "cuda/libraries/blas.h"
#include "cuda/libraries/dnn.h"
#include "cuda/runtime.h"
#include "plait/op-attrs/format.h"

namespace plait::cuda {
namespace {

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string why_unusable(cudaError_t status) {
  int driver = 0;
  forgive(cudaDriverGetVersion(&driver));
  if (status == cudaErrorNoDevice) {
    return "the NVIDIA driver finds none";
  }
  if (status == cudaErrorStubLibrary || (status == cudaErrorInsufficientDriver && driver == 0)) {
    return "no NVIDIA driver is installed";
  }
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver is for CUDA {}, but this build needs {}",
                       version_text(driver), version_text(CUDART_VERSION));
  }
  return cudaGetErrorString(status);
}

cudaDeviceProp usable_properties(int index) {
  int count = 0;
  if (cudaError_t const status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    forgive(status);
    fail<Unsupported>("cannot use a CUDA GPU: {}", why_unusable(status));
  }
  require<Unsupported>(index < count, "cannot use cuda:{}: CUDA finds {} GPU{}", index, count,
                       count == 1 ? "" : "s");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe the GPU");
  require<Unsupported>(properties.major >= 8,
                       "cannot use cuda:{}: {} has compute capability {}.{}, and Plait needs 8.0",
                       index, &properties.name[0], properties.major, properties.minor);
  return properties;
}

} // namespace

Gpu::Gpu(int index, CudaOptions options) : index_(index), options_(options) {
  cudaDeviceProp const properties = usable_properties(index);
  name_ = properties.name;
  memory_bytes_ = static_cast<int64_t>(properties.totalGlobalMem);
}

Gpu::~Gpu() {
  CurrentGpu const current{index_, std::nothrow};
  blas_.reset();
  dnn_.reset();
}

Blas const &Gpu::blas() const {
  std::scoped_lock const lock{mutex_};
  if (!blas_) {
    blas_ = std::make_unique<Blas>(options_);
  }
  return *blas_;
}

Dnn const &Gpu::dnn() const {
  std::scoped_lock const lock{mutex_};
  if (!dnn_) {
    dnn_ = std::make_unique<Dnn>(options_);
  }
  return *dnn_;
}

} // namespace plait::cuda
