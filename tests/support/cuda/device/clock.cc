#include "support/cuda/device/clock.h"

#include "support/cuda/device/shadow.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <span>

namespace plait::emulator {

namespace {

constexpr uint32_t last_row = (UINT32_MAX >> stamp_shift) - max_block_threads;

} // namespace

void Clock::start_launch(unsigned block_threads) {
  row_ = std::max(warp_lanes, std::bit_ceil(block_threads));
  launch_ = unused_;
}

void Clock::start_block() {
  if (fenced_block_) {
    released_ = unused_;
    fenced_block_ = false;
  }
  block_ = unused_;
  pass_barrier();
}

void Clock::pass_barrier() {
  if (unused_ > last_row) {
    restart();
  }
  barrier_ = unused_;
  unused_ += row_;
  std::fill_n(warp_rows_, row_ / warp_lanes, barrier_);
}

void Clock::pass_warp_barrier(unsigned warp) {
  if (unused_ > last_row) {
    pass_barrier();
    return;
  }
  warp_rows_[warp] += row_;
  unused_ = std::max(unused_, warp_rows_[warp] + row_);
}

/// The stamps have run out. Forgets all but which shared words the running block has written.
void Clock::restart() {
  madvise(global_shadow.history, global_shadow.bytes / word_bytes * sizeof(WordHistory),
          MADV_DONTNEED);
  for (WordHistory &word :
       std::span(shared_shadow.history, (shared_shadow.bytes + word_bytes - 1) / word_bytes)) {
    word = {word.write >> stamp_shift >= block_ ? 1U << stamp_shift : 0, 0};
  }
  launch_ = block_ = 1;
  released_ = 0;
  unused_ = 2;
}

} // namespace plait::emulator
