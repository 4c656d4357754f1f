#include "plait/op-attrs/ops/batch_norm.h"

#include <cmath>

#include "ops/checks.h"

namespace plait {

OpSignature infer(BatchNormAttrs const &attrs, Operands inputs) {
  Operand const &input = inputs[0];
  require_floating(input);
  require_min_rank(input, 2);
  require(attrs.eps >= 0 && std::isfinite(attrs.eps), "eps must be finite and not negative, got {}",
          attrs.eps);
  require(attrs.momentum >= 0 && attrs.momentum <= 1, "momentum must be in [0, 1], got {}",
          attrs.momentum);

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
