#include "plait/op-attrs/ops/binary.h"

#include "ops/checks.h"

namespace plait {

OpSignature infer(BinaryAttrs const &, Operands inputs) {
  require_floating(inputs[0]);
  require_same_dtype(inputs[0], inputs[1]);
  return broadcast_signature(inputs, inputs[0].shape.dtype);
}

} // namespace plait
