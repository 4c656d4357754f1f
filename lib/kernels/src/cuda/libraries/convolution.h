#pragma once

#include "cuda/libraries/dnn.h"
#include "dispatch/recent.h"
#include "plait/kernels/kernel.h"

namespace plait::cuda {

/// One of a convolution's three products, through cuDNN. All tensors are channels-last and have one
/// dtype. A plan suits one exact shape, so shorter inputs get their own when they first come.
class Convolution {
public:
  enum class Pass : uint8_t { forward, input_gradient, weight_gradient };

  /// The pass writes one of these, and reads the other two. Each may be a gradient.
  struct Tensors {
    ConstTensorView input;
    ConstTensorView weight;
    ConstTensorView output;
  };

  /// With `adds`, the product is added to what the result holds.
  Convolution(Dnn const &dnn, Pass pass, bool adds, Conv2dAttrs const &attrs,
              KernelSetup const &setup);

  bool adds() const { return adds_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }

  void operator()(Stream stream, Tensors const &tensors, void *workspace) const;

private:
  struct Plan {
    Dims input;
    uint32_t alignment;
    DnnPlan plan;
  };

  std::shared_ptr<Plan const> plan_for(Tensors const &tensors) const;

  Dnn const &dnn_;
  Pass pass_;
  bool adds_;
  Conv2dAttrs attrs_;
  int64_t workspace_bytes_ = 0;
  Recent<Plan> plans_;
};

} // namespace plait::cuda
