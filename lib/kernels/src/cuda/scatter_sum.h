#pragma once

#include "cuda/libraries/sorter.h"
#include "plait/kernels/kernel.h"

namespace plait::cuda {

/// Adds rows of one matrix to rows of another, where many may go to the same one. Sorting brings
/// those together, so one thread owns each sum: no atomics, and the same bits every time.
class ScatterSum {
public:
  ScatterSum() = default;
  ScatterSum(size_t &workspace, int64_t max_moves, int64_t max_target_rows, int64_t width);

  /// For the caller to fill in: move `i` adds row `values[i]` to row `keys[i]`. A key that is the
  /// target's number of rows means nowhere.
  Sorter::Pairs moves(CallContext const &context) const { return sorter_.unsorted(context); }

  /// `factors`, unless null, has one for each row of `from`.
  void operator()(CallContext const &context, int64_t count, ConstTensorView const &from,
                  float const *factors, TensorView const &to, GradientMode mode) const;

private:
  int64_t width_ = 0;
  Sorter sorter_;
  Scratch<float> carried_;
};

} // namespace plait::cuda
