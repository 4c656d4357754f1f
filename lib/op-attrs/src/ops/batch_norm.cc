#include "plait/op-attrs/ops/batch_norm.h"

#include "ops/checks.h"

namespace plait {

OpSignature infer(BatchNormAttrs const &attrs, Operands inputs) {
  Operand const &input = inputs[0];
  require_floating(input);
  require_min_rank(input, 2);
  require_amount("eps", attrs.eps);
  require_fraction("momentum", attrs.momentum);

  TensorShape const channels{{input.shape.dims[1]}, DType::float32};
  OpSignature signature{.outputs = {{"output", input.shape}},
                        .flops = 5 * elements(input.shape.dims),
                        .couples_samples = true};
  if (attrs.affine) {
    signature.weights = {{"weight", channels, ConstantInitializer{1}},
                         {"bias", channels, ConstantInitializer{0}}};
  }
  if (attrs.track_running_stats) {
    signature.buffers = {{"running_mean", channels, ConstantInitializer{0}},
                         {"running_var", channels, ConstantInitializer{1}},
                         {"num_batches_tracked", {{}, DType::int64}, ConstantInitializer{0}}};
  }
  return signature;
}

} // namespace plait
