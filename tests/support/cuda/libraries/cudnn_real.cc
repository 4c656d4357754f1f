#include "support/cuda/libraries/cudnn_real.h"

#include "support/cuda/libraries/stand_in.h"

#include <dlfcn.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include <memory>
#include <string_view>

namespace plait::emulator::libraries {
namespace {

constexpr std::string_view h100 = R"({
  "deviceName": "NVIDIA H100", "deviceVer": 900, "driverVer": 13000,
  "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1,
  "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32,
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
  "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
  "regsPerBlock": 65536, "maxRegistersPerSM": 65536,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "l2CacheSize": 52428800, "totalGlobalMem": 85000000000,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000
})";

template <class Function>
void find(Function &function, char const *name) {
  function = reinterpret_cast<Function>(dlsym(RTLD_NEXT, name));
  refuse_unless(function != nullptr, CUDNN_STATUS_NOT_INITIALIZED, "the real cuDNN lacks ", name);
}

/// While it weighs engines, cuDNN looks for the driver, and leaks each time that it finds none.
template <auto &Function, class... Arguments>
cudnnStatus_t forgiving_leaks(Arguments... arguments) {
#ifdef __SANITIZE_ADDRESS__
  __lsan::ScopedDisabler unchecked;
#endif
  return Function(arguments...);
}

/// The call of `cudnnGetErrorString` also keeps a linker from dropping the library as unused.
void check(cudnnStatus_t status, char const *task) {
  refuse_unless(status == CUDNN_STATUS_SUCCESS, status, "the real cuDNN failed to ", task, ": ",
                cudnnGetErrorString(status));
}

using Owned = std::unique_ptr<void, decltype(RealCudnn::destroy)>;

Owned create(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t descriptor = nullptr;
  check(real_cudnn().create(type, &descriptor), "create a descriptor");
  return {descriptor, real_cudnn().destroy};
}

Owned part_of(cudnnBackendDescriptor_t whole, cudnnBackendAttributeName_t name,
              cudnnBackendDescriptorType_t type) {
  Owned part = create(type);
  cudnnBackendDescriptor_t descriptor = part.get();
  int64_t found = 0;
  check(real_cudnn().get(whole, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &found,
                         static_cast<void *>(&descriptor)),
        "give a plan's engine");
  return part;
}

cudnnBackendDescriptor_t described_h100() {
  // Never destroyed: cuDNN's parts are loaded late, so they may be gone before a destructor runs.
  static cudnnBackendDescriptor_t device = [] {
    Owned made = create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    check(real_cudnn().set(made.get(), CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                           std::ssize(h100), h100.data()),
          "read the description of an H100");
    check(real_cudnn().finalize(made.get()), "finalize the description of an H100");
    return made.release();
  }();
  return device;
}

} // namespace

RealCudnn const &real_cudnn() {
  static RealCudnn const real = [] {
    static decltype(RealCudnn::get) get = nullptr;
    static decltype(RealCudnn::finalize) finalize = nullptr;
    RealCudnn found{.get = forgiving_leaks<get>, .finalize = forgiving_leaks<finalize>};
    find(found.create, "cudnnBackendCreateDescriptor");
    find(found.destroy, "cudnnBackendDestroyDescriptor");
    find(found.set, "cudnnBackendSetAttribute");
    find(get, "cudnnBackendGetAttribute");
    find(finalize, "cudnnBackendFinalize");
    return found;
  }();
  return real;
}

void describe_device_to(cudnnBackendDescriptor_t descriptor, cudnnBackendDescriptorType_t type) {
  cudnnBackendAttributeName_t name{};
  switch (type) {
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR: name = CUDNN_ATTR_ENGINEHEUR_DEVICEPROP; break;
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR: name = CUDNN_ATTR_ENGINE_DEVICEPROP; break;
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      name = CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP;
      break;
    default: return;
  }
  cudnnBackendDescriptor_t device = described_h100();
  check(real_cudnn().set(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                         static_cast<void const *>(&device)),
        "take the description of an H100");
}

int64_t workspace_bytes_of(cudnnBackendDescriptor_t plan) {
  int64_t bytes = 0;
  int64_t found = 0;
  check(real_cudnn().get(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                         &found, &bytes),
        "give a plan's workspace");
  return bytes;
}

std::vector<cudnnBackendNumericalNote_t> numerical_notes_of(cudnnBackendDescriptor_t plan) {
  Owned config =
      part_of(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  Owned engine =
      part_of(config.get(), CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  int64_t found = 0;
  check(real_cudnn().get(engine.get(), CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                         std::ssize(notes), &found, notes.data()),
        "give an engine's notes");
  notes.resize(found);
  return notes;
}

} // namespace plait::emulator::libraries
