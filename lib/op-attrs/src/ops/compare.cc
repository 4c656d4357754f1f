#include "plait/op-attrs/ops/compare.h"

#include "ops/checks.h"

namespace plait {

OpSignature infer(CompareAttrs const &, Operands inputs) {
  require_same_dtype(inputs[0], inputs[1]);
  return broadcast_signature(inputs, DType::boolean);
}

OpSignature infer(CompareScalarAttrs const &, Operands inputs) {
  return broadcast_signature(inputs, DType::boolean);
}

OpSignature infer(WhereAttrs const &, Operands inputs) {
  require(inputs[0].shape.dtype == DType::boolean, "condition must be bool, got {}",
          inputs[0].shape);
  require_same_dtype(inputs[1], inputs[2]);
  return broadcast_signature(inputs, inputs[1].shape.dtype);
}

} // namespace plait
