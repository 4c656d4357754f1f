#include <algorithm>
#include <bit>

#include "plait/io/dataset.h"
#include "plait/op-attrs/format.h"

// A resumed run relies on this order: changing it changes what a checkpoint's position means.

namespace plait {
namespace {

/// One step of SplitMix64: each bit of the value affects every bit of the result.
uint64_t mix(uint64_t value) {
  value += 0x9e3779b97f4a7c15U;
  value = (value ^ (value >> 30U)) * 0xbf58476d1ce4e5b9U;
  value = (value ^ (value >> 27U)) * 0x94d049bb133111ebU;
  return value ^ (value >> 31U);
}

/// A Feistel network: a permutation of the numbers that have twice `half` bits.
uint64_t permute(uint64_t key, unsigned half, uint64_t value) {
  constexpr int rounds = 12;
  uint64_t const mask = (uint64_t{1} << half) - 1;
  uint64_t left = value >> half;
  uint64_t right = value & mask;
  for (int round = 0; round < rounds; ++round) {
    key = mix(key);
    // Addition, because with exclusive or only even permutations would come out.
    left = std::exchange(right, (left + mix(key ^ right)) & mask);
  }
  return (left << half) | right;
}

} // namespace

int64_t shuffled_sample(uint64_t seed, int64_t epoch, int64_t size, int64_t position) {
  require(position >= 0 && position < size, "there is no position {} among {} samples", position,
          size);
  // Narrower halves mix poorly.
  constexpr unsigned narrowest = 3;
  auto const end = static_cast<uint64_t>(size);
  unsigned const half = std::max(narrowest, static_cast<unsigned>(std::bit_width(end - 1) + 1) / 2);
  uint64_t const key = mix(mix(seed) ^ static_cast<uint64_t>(epoch));
  // Following a cycle to its next member in range makes a permutation of the range.
  uint64_t sample = permute(key, half, static_cast<uint64_t>(position));
  while (sample >= end) {
    sample = permute(key, half, sample);
  }
  return static_cast<int64_t>(sample);
}

} // namespace plait
