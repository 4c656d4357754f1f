#include "plait/op-attrs/ops/dropout.h"

#include "ops/checks.h"

namespace plait {

OpSignature infer(DropoutAttrs const &attrs, Operands inputs) {
  require_fraction("p", attrs.p);
  return elementwise_signature(inputs[0]);
}

} // namespace plait
