#pragma once

#include <array>
#include <cstdint>

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). It is a pure function of a counter, so any
// device or thread can produce any element's random bits.

namespace plait {

using PhiloxWords = std::array<uint32_t, 4>;

inline constexpr int philox_rounds = 10;
inline constexpr std::array<uint32_t, 2> philox_multipliers{0xd2511f53U, 0xcd9e8d57U};
inline constexpr std::array<uint32_t, 2> philox_key_steps{0x9e3779b9U, 0xbb67ae85U};

constexpr PhiloxWords philox(PhiloxWords words, std::array<uint32_t, 2> key) {
  // A GPU cannot refer to the host's arrays.
  constexpr auto multipliers = philox_multipliers;
  constexpr auto key_steps = philox_key_steps;
  for (int round = 0; round < philox_rounds; ++round) {
    uint64_t const a = uint64_t{multipliers[0]} * words[0];
    uint64_t const b = uint64_t{multipliers[1]} * words[2];
    words = {static_cast<uint32_t>(b >> 32U) ^ words[1] ^ key[0], static_cast<uint32_t>(b),
             static_cast<uint32_t>(a >> 32U) ^ words[3] ^ key[1], static_cast<uint32_t>(a)};
    key = {key[0] + key_steps[0], key[1] + key_steps[1]};
  }
  return words;
}

/// One key from a seed and a `name_key`. The seed is scrambled first (SplitMix64's finalizer), so
/// that nearby seeds cannot cancel against nearby names.
constexpr uint64_t philox_key(uint64_t seed, uint64_t name) {
  seed = (seed ^ (seed >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  seed = (seed ^ (seed >> 27U)) * 0x94d049bb133111ebULL;
  return seed ^ (seed >> 31U) ^ name;
}

/// The bits of elements `4 * block` to `4 * block + 3` of a tensor, in one step.
constexpr PhiloxWords random_block(uint64_t key, uint64_t step, uint64_t block) {
  auto const low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  return philox({low(block), low(block >> 32U), low(step), low(step >> 32U)},
                {low(key), low(key >> 32U)});
}

/// Uniform in (0, 1).
constexpr double unit_interval(uint32_t bits) {
  return (bits + 0.5) * 0x1p-32;
}

} // namespace plait
