#pragma once

#include <cstddef>
#include <cstdint>

namespace plait::emulator {

/// The state of a byte: which devices may touch it, and whether it is still to be written. Zero
/// is out of bounds.
constexpr uint8_t usable_on(int device) {
  return 1 << device;
}
inline constexpr uint8_t uninitialised = 0x80;

/// An access as the race check remembers it: when and by whom (see `Clock`), whether it was
/// atomic, and which bytes of a word it touched.
using AccessRecord = uint32_t;
inline constexpr unsigned stamp_shift = 5;
inline constexpr AccessRecord atomic_bit = 0x10;
inline constexpr AccessRecord byte_bits = 0xF;

inline constexpr size_t word_bytes = 4;

struct WordHistory {
  AccessRecord write;
  AccessRecord read;
};

/// What the access checks know about a range of memory. Under ASan it is empty.
struct Shadow {
  uintptr_t base = 0;
  size_t bytes = 0;
  uint8_t *states = nullptr;
  WordHistory *history = nullptr;
};

inline Shadow global_shadow;
inline Shadow shared_shadow;

} // namespace plait::emulator
