#include "plait/op-attrs/ops/linear.h"

#include "ops/checks.h"

namespace plait {

OpSignature infer(LinearAttrs const &attrs, Operands inputs) {
  Operand const &input = inputs[0];
  require_floating(input);
  require_min_rank(input, 1);
  require_at_least("out_features", attrs.out_features, 0);

  TensorShape output = input.shape;
  int64_t const in_features = std::exchange(output.dims.back(), attrs.out_features);
  Initializer const initializer = fan_in_initializer(in_features);
  OpSignature signature{
      .weights = {{"weight", {{attrs.out_features, in_features}, output.dtype}, initializer}},
      .outputs = {{"output", output}},
      .flops = 2 * elements(output.dims) * static_cast<double>(in_features)};
  if (attrs.bias) {
    signature.weights.push_back({"bias", {{attrs.out_features}, output.dtype}, initializer});
  }
  return signature;
}

} // namespace plait
