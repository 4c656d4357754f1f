#include "plait/op-attrs/ops/softmax.h"

#include "ops/checks.h"

namespace plait {

OpSignature infer(SoftmaxAttrs const &attrs, Operands inputs) {
  Operand const &input = inputs[0];
  require_floating(input);
  require_min_rank(input, 1);
  return {.outputs = {{"output", input.shape}},
          .flops = 4 * elements(input.shape.dims),
          .couples_samples = resolve_dim(attrs.dim, input.shape.rank()) == 0};
}

} // namespace plait
