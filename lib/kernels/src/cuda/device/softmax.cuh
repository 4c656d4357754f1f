#pragma once

#include "cuda/device/loops.cuh"

namespace plait::cuda {

/// A row's largest value, and its sum of exp(x - max). A row of only -infinity has a sum of 0.
struct SoftmaxSum {
  float max;
  float sum;

  /// In one pass over the packs `logits(at)`: each thread rescales its sum when its maximum grows.
  template <class Logits>
  PLAIT_DEVICE static SoftmaxSum of_team(int64_t start, int64_t width, Logits const &logits) {
    SoftmaxSum own{-infinity, 0};
    for (PackAt const at : team_packs(start, width)) {
      Pack const x = at.keep(logits(at), -infinity);
      own = own.raised_to(fmaxf(own.max, fold(x, [](float a, float b) { return fmaxf(a, b); })));
      own.sum += fold(exp(x - own.shift()), Add{});
    }
    own = own.raised_to(team_reduce(own.max, Larger{}));
    return {own.max, team_reduce(own.sum, Add{})};
  }

  PLAIT_DEVICE float shift() const { return max == -infinity ? 0 : max; }

private:
  PLAIT_DEVICE SoftmaxSum raised_to(float higher) const {
    return {higher, higher == max ? sum : sum * expf(max - higher)};
  }
};

/// log(sum(exp(x))) of one row. It stays in two parts: their sum would round away the second when
/// the logits are large.
struct LogSumExp {
  float max;
  float log_sum;

  PLAIT_DEVICE static LogSumExp of(SoftmaxSum total) { return {total.max, logf(total.sum)}; }
  PLAIT_DEVICE Pack log_softmax(Pack const &x) const { return x - max - log_sum; }
};

} // namespace plait::cuda
