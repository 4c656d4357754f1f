#pragma once

#include "support/cuda/prelude/entry_points.h"

#define PLAIT_CALLER plait::emulator::SourceLine where = {__builtin_FILE(), __builtin_LINE()}

namespace plait::emulator {

template <typename T>
__forceinline__ uint64_t bits_of(T value) {
  static_assert(sizeof value <= sizeof(uint64_t));
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  return bits;
}

/// `source` counts from the start of the caller's group of `width` lanes. From outside that group
/// the caller gets its own value.
template <typename T>
__forceinline__ T shuffle(unsigned mask, T value, int source, int width, SourceLine where) {
  if (width < 1 || width > 32 || (width & (width - 1)) != 0) {
    fault("a shuffle at %s:%d has width %d", where.file, where.line, width);
  }
  int const lane = plait_emulator_lane;
  int const from = source >= 0 && source < width ? (lane & -width) + source : lane;
  uint64_t const bits = warp_collective(WarpOp::SHUFFLE, mask, bits_of(value), from, where);
  __builtin_memcpy(static_cast<void *>(&value), &bits, sizeof value);
  return value;
}

__forceinline__ int lane_in_group(int width) {
  return plait_emulator_lane & (width - 1);
}

} // namespace plait::emulator

__forceinline__ void __syncthreads(PLAIT_CALLER) {
  plait::emulator::block_barrier(false, where);
}

__forceinline__ int __syncthreads_count(int predicate, PLAIT_CALLER) {
  return plait::emulator::block_barrier(predicate != 0, where);
}

__forceinline__ int __syncthreads_or(int predicate, PLAIT_CALLER) {
  return __syncthreads_count(predicate, where) != 0;
}

__forceinline__ int __syncthreads_and(int predicate, PLAIT_CALLER) {
  return __syncthreads_count(!predicate, where) == 0;
}

__forceinline__ void __syncwarp(unsigned mask = ~0U, PLAIT_CALLER) {
  warp_collective(plait::emulator::WarpOp::SYNC, mask, 0, 0, where);
}

template <typename T>
__forceinline__ T __shfl_sync(unsigned mask, T value, int source, int width = 32, PLAIT_CALLER) {
  return shuffle(mask, value, source & (width - 1), width, where);
}

template <typename T>
__forceinline__ T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32,
                                 PLAIT_CALLER) {
  return shuffle(mask, value, plait::emulator::lane_in_group(width) - static_cast<int>(delta % 32),
                 width, where);
}

template <typename T>
__forceinline__ T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32,
                                   PLAIT_CALLER) {
  return shuffle(mask, value, plait::emulator::lane_in_group(width) + static_cast<int>(delta % 32),
                 width, where);
}

template <typename T>
__forceinline__ T __shfl_xor_sync(unsigned mask, T value, int flips, int width = 32, PLAIT_CALLER) {
  int const lane = plait::emulator::plait_emulator_lane;
  int const source = lane ^ (flips & 31);
  if (source < (lane & -width)) {
    // Alone among the shuffles, this one reaches into earlier groups.
    return shuffle(mask, value, source, 32, where);
  }
  return shuffle(mask, value, source - (lane & -width), width, where);
}

__forceinline__ unsigned __ballot_sync(unsigned mask, int predicate, PLAIT_CALLER) {
  return warp_collective(plait::emulator::WarpOp::BALLOT, mask, predicate != 0, 0, where);
}

__forceinline__ int __any_sync(unsigned mask, int predicate, PLAIT_CALLER) {
  return __ballot_sync(mask, predicate, where) != 0;
}

__forceinline__ int __all_sync(unsigned mask, int predicate, PLAIT_CALLER) {
  return __ballot_sync(mask, predicate, where) == mask;
}

template <typename T>
__forceinline__ unsigned __match_any_sync(unsigned mask, T value, PLAIT_CALLER) {
  return warp_collective(plait::emulator::WarpOp::MATCH, mask, plait::emulator::bits_of(value), 0,
                         where);
}

[[noreturn]] inline void __trap(PLAIT_CALLER) {
  plait::emulator::fault("__trap() at %s:%d", where.file, where.line);
}

#undef PLAIT_CALLER
