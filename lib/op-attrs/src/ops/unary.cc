#include "plait/op-attrs/ops/unary.h"

#include "ops/checks.h"

namespace plait {

OpSignature infer(UnaryAttrs const &, Operands inputs) {
  return elementwise_signature(inputs[0]);
}

} // namespace plait
