#include "plait/op-attrs/ops/activation.h"

#include "ops/checks.h"

namespace plait {

OpSignature infer(ActivationAttrs const &, Operands inputs) {
  return elementwise_signature(inputs[0]);
}

} // namespace plait
