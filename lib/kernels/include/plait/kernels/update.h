#pragma once

#include <array>

#include "plait/kernels/call_context.h"
#include "plait/kernels/tensor.h"
#include "plait/op-attrs/optimizer.h"

namespace plait {

/// One weight and what its update reads and writes, all floating and of the same sizes and order.
struct UpdateTensors {
  TensorView weight;
  ConstTensorView gradient;
  /// As many float32 tensors as `state_names` lists; the rest are ignored.
  std::array<TensorView, 2> state;
  /// If present, receives the new weight in the same pass, usually in a narrower dtype.
  std::optional<TensorView> copy;
};

/// Queues one optimizer step, in one pass over each weight. It reads `step`, `lr_factor` and
/// `gradient_scale` from the context's values, and needs no workspace.
void update_kernel(Device const &device, CallContext const &context,
                   OptimizerAttrs const &optimizer, std::span<UpdateTensors const> weights);

} // namespace plait
