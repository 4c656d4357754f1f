#pragma once

#include "cuda/device/pack.cuh"

// Packs of bool elements, as 1s and 0s.

namespace plait::cuda {

PLAIT_DEVICE Pack read_flags(uint8_t const *flags, PackAt at) {
  uint8_t const *const first = flags + at.index;
  if (at.fills<uint64_t>(first)) {
    uint64_t const bytes = *reinterpret_cast<uint64_t const *>(first);
    return make_pack([=](int lane) { return (bytes >> (8 * lane) & 0xffU) != 0 ? 1.0F : 0.0F; });
  }
  return make_pack(
      [=](int lane) { return lane < at.count && first[lane * at.step] != 0 ? 1.0F : 0.0F; });
}

PLAIT_DEVICE void write_flags(uint8_t *flags, PackAt at, Pack const &values) {
  uint64_t bytes = 0;
#pragma unroll
  for (int lane = 0; lane < pack_size; ++lane) {
    bytes |= uint64_t{values[lane] != 0} << (8 * lane);
  }
  uint8_t *const first = flags + at.index;
  if (at.fills<uint64_t>(first)) {
    *reinterpret_cast<uint64_t *>(first) = bytes;
    return;
  }
  for (int lane = 0; lane < at.count; ++lane) {
    first[lane * at.step] = static_cast<uint8_t>(bytes >> (8 * lane));
  }
}

/// `chosen` where the flag is set, and `others` elsewhere.
PLAIT_DEVICE Pack select(Pack const &flags, Pack const &chosen, Pack const &others) {
  return each([](float flag, float a, float b) { return flag != 0 ? a : b; }, flags, chosen,
              others);
}

} // namespace plait::cuda
