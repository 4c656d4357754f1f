#pragma once

#include <cstdint>

namespace plait::cuda {

/// The largest power of two, up to `most`, that all the addresses are multiples of.
template <class... Pointers>
uint32_t common_alignment(uint32_t most, Pointers... pointers) {
  uintptr_t const bits = (reinterpret_cast<uintptr_t>(pointers) | ... | most);
  return static_cast<uint32_t>(bits & -bits);
}

} // namespace plait::cuda
