#pragma once

#include "memory/scratch.h"
#include "plait/kernels/kernel.h"

namespace plait {

/// [outer, count, inner] becomes `scale` times its sums, [outer, inner]. The views give only memory
/// and dtype.
struct MiddleSum {
  ConstTensorView from;
  TensorView to;
  int64_t outer = 1;
  int64_t count = 1;
  int64_t inner = 1;
  GradientMode mode = GradientMode::overwrite;
  double scale = 1;
};

/// The reverse of broadcasting, as one MiddleSum for each run of summed dimensions.
class SumPasses {
public:
  SumPasses() = default;

  /// For sources of at most `max_elements`. Each pass at least halves the data.
  SumPasses(size_t &workspace, int64_t max_elements)
      : between_{Scratch<float>{workspace, max_elements / 2}, {workspace, max_elements / 4}} {}

  /// Calls `run(pass)` until `to` has the sums over the dimensions that it lacks or has with size
  /// 1. Its order must be that of `from`, which is not empty.
  template <class Run>
  void operator()(CallContext const &context, ConstTensorView const &from, TensorView const &to,
                  GradientMode mode, double scale, Run const &run) const {
    int const rank = from.shape.rank();
    auto const size_at = [&](int depth) { return from.dims()[from.order[depth]]; };
    auto const is_summed = [&](int depth) {
      int const dim = from.order[depth] - (rank - to.shape.rank());
      return dim < 0 || to.dims()[dim] == 1;
    };

    MiddleSum sum{.from = from, .outer = from.size()};
    int64_t const results = to.size();
    for (int depth = rank - 1, pass = 0;; ++pass) {
      for (; depth >= 0 && (!is_summed(depth) || size_at(depth) == 1); --depth) {
        sum.inner *= size_at(depth);
        sum.outer /= size_at(depth);
      }
      for (sum.count = 1; depth >= 0 && (is_summed(depth) || size_at(depth) == 1); --depth) {
        sum.count *= size_at(depth);
        sum.outer /= size_at(depth);
      }
      bool const is_last = sum.outer * sum.inner == results;
      sum.to = is_last ? to : TensorView{between_[pass % 2].in(context)};
      sum.mode = is_last ? mode : GradientMode::overwrite;
      sum.scale = is_last ? scale : 1;
      run(sum);
      if (is_last) {
        return;
      }
      sum.from = sum.to;
    }
  }

private:
  std::array<Scratch<float>, 2> between_;
};

} // namespace plait
