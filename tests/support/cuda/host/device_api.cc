// The runtime API's devices and errors. The names and texts of errors stay with libcudart.

#include "support/cuda/device/limits.h"
#include "support/cuda/host/call.h"

#include <array>
#include <atomic>
#include <string_view>
#include <utility>

using namespace plait::emulator;

namespace {

/// Selecting a device makes its context.
std::array<std::atomic<bool>, device_count> selected;

int get_context_state(int device, unsigned *flags, int *is_active) {
  *flags = 0;
  *is_active = selected.at(device) ? 1 : 0;
  return 0;
}

void check_device(int device) {
  refuse_unless(device >= 0 && device < device_count, cudaErrorInvalidDevice);
}

constexpr cudaDeviceProp properties = [] {
  cudaDeviceProp p{.name = "Emulated GPU"};
  p.major = 9;
  p.totalGlobalMem = device_bytes;
  p.memPitch = max_pitch;
  p.multiProcessorCount = multiprocessors;
  p.maxThreadsPerMultiProcessor = threads_per_multiprocessor;
  p.warpSize = warp_lanes;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = max_block_threads;
  p.maxThreadsDim[2] = max_block_z;
  p.maxGridSize[0] = max_grid_x;
  p.maxGridSize[1] = p.maxGridSize[2] = max_grid_yz;
  p.sharedMemPerBlock = default_shared_bytes;
  p.sharedMemPerBlockOptin = max_shared_bytes;
  p.unifiedAddressing = 1;
  return p;
}();

int attribute_value(cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return properties.major;
    case cudaDevAttrComputeCapabilityMinor: return properties.minor;
    case cudaDevAttrMultiProcessorCount: return multiprocessors;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return threads_per_multiprocessor;
    case cudaDevAttrWarpSize: return warp_lanes;
    case cudaDevAttrMaxThreadsPerBlock: return max_block_threads;
    case cudaDevAttrMaxGridDimX: return max_grid_x;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return max_grid_yz;
    case cudaDevAttrMaxSharedMemoryPerBlock: return default_shared_bytes;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return max_shared_bytes;
    default: throw Refusal{cudaErrorNotSupported};
  }
}

} // namespace

cudaError_t cudaDriverGetVersion(int *version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
  *count = device_count;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return api_call([&] {
    check_device(device);
    current_device = device;
    selected.at(device) = true;
  });
}

cudaError_t cudaGetDriverEntryPointByVersion(char const *symbol, void **function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *found) {
  bool const is_known = std::string_view{symbol} == "cuDevicePrimaryCtxGetState";
  *function = is_known ? reinterpret_cast<void *>(get_context_state) : nullptr;
  *found = is_known ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *result, int device) {
  return api_call([&] {
    check_device(device);
    *result = properties;
  });
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
  return api_call([&] {
    check_device(device);
    *value = attribute_value(attribute);
  });
}

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
  return last_error;
}
