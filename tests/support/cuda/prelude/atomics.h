#pragma once

#include "support/cuda/prelude/entry_points.h"

#include <type_traits>

// One thread runs at a time, so plain code is atomic. Atomics on floats are left out on purpose:
// their results would not repeat.
#define PLAIT_ATOMIC(name, result, ...)                                                            \
  template <typename T>                                                                            \
    requires std::is_integral_v<T>                                                                 \
  __attribute__((no_sanitize("thread"))) T name(                                                   \
      T *address, __VA_ARGS__ __VA_OPT__(, ) std::type_identity_t<T> value) {                      \
    plait::emulator::note_atomic(address, sizeof(T));                                              \
    T const old = *address;                                                                        \
    *address = result;                                                                             \
    return old;                                                                                    \
  }

PLAIT_ATOMIC(atomicAdd, static_cast<T>(std::make_unsigned_t<T>(old) + value))
PLAIT_ATOMIC(atomicSub, static_cast<T>(std::make_unsigned_t<T>(old) - value))
PLAIT_ATOMIC(atomicMin, value < old ? value : old)
PLAIT_ATOMIC(atomicMax, value > old ? value : old)
PLAIT_ATOMIC(atomicAnd, (old & value))
PLAIT_ATOMIC(atomicOr, old | value)
PLAIT_ATOMIC(atomicXor, old ^ value)
PLAIT_ATOMIC(atomicExch, value)
PLAIT_ATOMIC(atomicCAS, old == expected ? value : old, std::type_identity_t<T> expected)

#undef PLAIT_ATOMIC

inline void __threadfence() {
  plait::emulator::note_fence();
}

template <typename T>
__forceinline__ T __ldg(T const *address) {
  return *address;
}
