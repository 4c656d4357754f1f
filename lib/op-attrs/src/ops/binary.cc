#include "plait/op-attrs/ops/binary.h"

#include "ops/checks.h"

namespace plait {

OpSignature infer(BinaryAttrs const &, Operands inputs) {
  require_floating(inputs[0]);
  require_same_dtype(inputs[0], inputs[1]);
  Dims const dims = in_context("input and other", [&] {
    return broadcast_dims(inputs[0].shape.dims, inputs[1].shape.dims);
  });
  return {.outputs = {{"output", {dims, inputs[0].shape.dtype}}}, .flops = elements(dims)};
}

} // namespace plait
