#pragma once

#include "cpu/threads.h"
#include "memory/scratch.h"
#include "plait/kernels/kernel.h"

namespace plait::cpu {

/// One pass of SumTo: [outer, count, inner] becomes [outer, inner]. The views give only memory
/// and dtype.
struct MiddleSum {
  /// How many columns a thread adds up at once.
  static constexpr int64_t block_width = 256;

  ConstTensorView from;
  TensorView to;
  int64_t outer = 1;
  int64_t count = 1;
  int64_t inner = 1;
  GradientMode mode = GradientMode::overwrite;
  double scale = 1;
  double *parts = nullptr; ///< Scratch: a block for each thread.
};

/// The reverse of broadcasting: sums a floating tensor over the dimensions that another lacks or
/// has with size 1.
class SumTo {
public:
  SumTo() = default;

  /// For sources of at most `max_elements`.
  SumTo(size_t &workspace, Threads threads, int64_t max_elements);

  /// `to` gets `scale` times the sums. Its order must be that of `from`, which is not empty.
  void operator()(CallContext const &context, ConstTensorView const &from, TensorView const &to,
                  GradientMode mode, double scale = 1) const;

private:
  Threads threads_{1};
  std::array<Scratch<float>, 2> between_;
  Scratch<double> parts_;
};

} // namespace plait::cpu
