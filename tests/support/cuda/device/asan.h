#pragma once

// Its poisoning macros do nothing in a build without AddressSanitizer.
#include <sanitizer/asan_interface.h>

namespace plait::emulator {

/// A build has either AddressSanitizer or the emulator's own access checks: GCC cannot instrument
/// code for both.
#ifdef __SANITIZE_ADDRESS__
inline constexpr bool with_asan = true;
#else
inline constexpr bool with_asan = false;
#endif

} // namespace plait::emulator
