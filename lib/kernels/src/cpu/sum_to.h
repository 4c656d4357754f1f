#pragma once

#include "common/sum_passes.h"
#include "cpu/threads.h"

namespace plait::cpu {

/// The reverse of broadcasting: sums a floating tensor over the dimensions that another lacks or
/// has with size 1.
class SumTo {
public:
  /// How many columns a thread adds up at once.
  static constexpr int64_t block_width = 256;

  SumTo() = default;

  /// For sources of at most `max_elements`.
  SumTo(size_t &workspace, Threads threads, int64_t max_elements);

  /// `to` gets `scale` times the sums. Its order must be that of `from`, which is not empty.
  void operator()(CallContext const &context, ConstTensorView const &from, TensorView const &to,
                  GradientMode mode, double scale = 1) const;

private:
  Threads threads_{1};
  SumPasses passes_;
  Scratch<double> parts_; // A block for each thread.
};

} // namespace plait::cpu
