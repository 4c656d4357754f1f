#include "plait/op-attrs/ops/scalar.h"

#include "ops/checks.h"

namespace plait {

OpSignature infer(ScalarAttrs const &, Operands inputs) {
  return elementwise_signature(inputs[0]);
}

OpSignature infer(EluAttrs const &, Operands inputs) {
  return elementwise_signature(inputs[0]);
}

OpSignature infer(LeakyReluAttrs const &, Operands inputs) {
  return elementwise_signature(inputs[0]);
}

OpSignature infer(ClampAttrs const &attrs, Operands inputs) {
  require(attrs.min || attrs.max, "min or max must be given");
  return elementwise_signature(inputs[0]);
}

} // namespace plait
