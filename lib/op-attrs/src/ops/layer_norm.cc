#include "plait/op-attrs/ops/layer_norm.h"

#include "ops/checks.h"

namespace plait {

OpSignature infer(LayerNormAttrs const &attrs, Operands inputs) {
  require_floating(inputs[0]);
  require_amount("eps", attrs.eps);
  TensorShape const &input = inputs[0].shape;
  Dims const tail{attrs.normalized_shape};
  require(tail.rank() > 0 && tail.rank() <= input.rank() &&
              input.dims.slice(input.rank() - tail.rank(), input.rank()) == tail,
          "normalized_shape {} must be the last sizes of input {}", tail, input);
  OpSignature signature{.outputs = {{"output", input}},
                        .flops = 5 * elements(input.dims),
                        .couples_samples = tail.rank() == input.rank()};
  if (attrs.elementwise_affine) {
    signature.weights.push_back({"weight", {tail, DType::float32}, ConstantInitializer{1}});
    if (attrs.bias) {
      signature.weights.push_back({"bias", {tail, DType::float32}, ConstantInitializer{0}});
    }
  }
  return signature;
}

OpSignature infer(RmsNormAttrs const &attrs, Operands inputs) {
  return infer(LayerNormAttrs{attrs.normalized_shape, attrs.eps, attrs.elementwise_affine, false},
               inputs);
}

} // namespace plait
