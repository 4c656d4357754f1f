#pragma once

#include <cstddef>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace plait::emulator {

/// A build has either AddressSanitizer or the emulator's own access checks: GCC cannot instrument
/// code for both.
#ifdef __SANITIZE_ADDRESS__
inline constexpr bool with_asan = true;

inline void set_addressable(void const *data, size_t bytes, bool addressable) {
  (addressable ? __asan_unpoison_memory_region : __asan_poison_memory_region)(data, bytes);
}
#else
inline constexpr bool with_asan = false;

inline void set_addressable(void const *, size_t, bool) {}
#endif

} // namespace plait::emulator
