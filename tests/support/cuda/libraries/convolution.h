#pragma once

#include "support/cuda/libraries/strided.h"

namespace plait::emulator::libraries {

enum class Direction { forward, backward_data, backward_filter };

/// A two-dimensional convolution. Its groups are implied by the channels of `x` and `w`.
struct Convolution {
  Direction direction = Direction::forward;
  Strided x; ///< N, C, H, W.
  Strided w; ///< K, C / groups, R, S.
  Strided y; ///< N, K, P, Q.
  std::array<int64_t, 2> stride = {};
  std::array<int64_t, 2> dilation = {};
  std::array<int64_t, 2> padding = {}; ///< Before the image; `y` implies the padding after it.
  bool flips_filter = false;
  bool tf32 = false;
  double alpha = 1;
  double beta = 0;

  Strided const &result() const {
    return direction == Direction::forward ? y : direction == Direction::backward_data ? x : w;
  }
};

/// For queued work.
void convolve(Convolution const &convolution);

} // namespace plait::emulator::libraries
