#pragma once

#include "support/cuda/device/limits.h"

#include <cstdint>

namespace plait::emulator {

/// Stamps each access with a number that tells which thread made it and between which barriers, so
/// that a few comparisons say whether anything orders it before the present.
///
/// Stamps come in rows, one stamp in a row for each thread of a block. A block's warps share a row
/// after a launch or a barrier, and each `__syncwarp` moves one warp on to its next row.
class Clock {
public:
  void start_launch(unsigned block_threads);
  void start_block();
  void pass_barrier();
  void pass_warp_barrier(unsigned warp);

  void enter(unsigned thread) {
    warp_row_ = warp_rows_[thread / warp_lanes];
    now_ = warp_row_ + thread;
  }

  /// A fence in one block and a later atomic in another order them. This takes every block up to
  /// the fence as ordered, which may hide a race but invents none.
  void fence() { fenced_block_ = true; }
  void acquire() { launch_ = launch_ > released_ ? launch_ : released_; }

  uint32_t now() const { return now_; }
  uint32_t launch_start() const { return launch_; }
  uint32_t block_start() const { return block_; }

  /// Whether nothing orders the running thread after `stamp`. Stamps below `floor` are past.
  bool concurrent(uint32_t stamp, uint32_t floor) const {
    if (stamp < floor || stamp == now_) {
      return false;
    }
    if (stamp < barrier_) {
      return stamp < block_;
    }
    return stamp >= warp_row_ || thread_of(stamp) / warp_lanes != thread_of(now_) / warp_lanes;
  }

  /// For a stamp of the running block since its last barrier.
  unsigned thread_of(uint32_t stamp) const { return (stamp - barrier_) & (row_ - 1); }

private:
  void restart();

  uint32_t now_ = 0;
  uint32_t warp_row_ = 0;
  uint32_t launch_ = 0;
  uint32_t block_ = 0;
  uint32_t barrier_ = 0;
  uint32_t row_ = warp_lanes;
  uint32_t unused_ = 1; ///< Zero is the stamp of memory never touched.
  uint32_t released_ = 0;
  bool fenced_block_ = false;
  uint32_t warp_rows_[max_block_threads / warp_lanes] = {};
};

inline constinit Clock access_clock;

} // namespace plait::emulator
