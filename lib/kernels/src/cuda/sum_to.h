#pragma once

#include <memory>

#include "plait/kernels/kernel.h"

namespace plait::cuda {

/// The reverse of broadcasting: sums a floating tensor over the dimensions that another lacks or
/// has with size 1.
class SumTo {
public:
  /// Without a workspace, it can only scale a tensor of the same size.
  SumTo() = default;

  /// For sources of at most `max_elements`.
  SumTo(size_t &workspace, int64_t max_elements);

  /// `to` gets `scale` times the sums. Its order must be that of `from`, which is not empty.
  void operator()(CallContext const &context, ConstTensorView const &from, TensorView const &to,
                  GradientMode mode, double scale = 1) const;

private:
  struct Reducers;

  std::shared_ptr<Reducers const> reducers_;
};

} // namespace plait::cuda
