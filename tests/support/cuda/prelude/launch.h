#pragma once

#include "support/cuda/prelude/entry_points.h"

#include <type_traits>

namespace plait::emulator {

// The packed arguments are host memory, so their reads must not reach the access checks.

template <typename Kernel, typename Packed>
__attribute__((no_sanitize("thread"))) void invoke_kernel(void const *kernel, void const *packed) {
  (*static_cast<Packed const *>(packed))(reinterpret_cast<Kernel>(const_cast<void *>(kernel)));
}

template <typename... Params>
__attribute__((no_sanitize("thread"))) cudaError_t
pack_and_launch(cudaLaunchConfig_t const &config, void (*kernel)(Params...),
                std::type_identity_t<Params> const &...values) {
  using Kernel = void (*)(Params...);
  auto const packed = [values...](Kernel run)
                          __attribute__((no_sanitize("thread"))) { run(values...); };
  return launch_kernel(config, {reinterpret_cast<void const *>(kernel),
                                invoke_kernel<Kernel, decltype(packed)>, &packed, sizeof packed});
}

} // namespace plait::emulator

/// The toolkit's template erases the parameters' types, which only nvcc's objects can give back.
template <typename... Params, typename... Args>
cudaError_t emulated_launch_kernel(cudaLaunchConfig_t const *config, void (*kernel)(Params...),
                                   Args &&...args) {
  return plait::emulator::pack_and_launch(*config, kernel, static_cast<Args &&>(args)...);
}

#define cudaLaunchKernelEx emulated_launch_kernel
