#pragma once

#include "plait/op-attrs/format.h"
#include "plait/op-attrs/op_attrs.h"
#include "support/errors.h"

namespace plait::test {

using Shapes = std::vector<TensorShape>;

TensorShape floats(auto... sizes) {
  return {Dims{sizes...}};
}

/// The weights, buffers and outputs: "weight float32[2, 3], ...".
inline std::string operands(OpAttrs const &attrs, Shapes const &inputs) {
  OpSignature const signature = signature_of(attrs, inputs);
  std::string text;
  auto const add = [&](auto const &list) {
    for (auto const &each : list) {
      text += fmt::format("{}{} {}", text.empty() ? "" : ", ", each.name, each.shape);
    }
  };
  add(signature.weights);
  add(signature.buffers);
  add(signature.outputs);
  return text;
}

inline Dims output(OpAttrs const &attrs, Shapes const &inputs) {
  return signature_of(attrs, inputs).outputs.at(0).shape.dims;
}

void check_refused(OpAttrs const &attrs, Shapes const &inputs, auto const &...parts) {
  check_error<InvalidArgument>([&] { signature_of(attrs, inputs); },
                               fmt::format("{}: ", name_of(attrs)), parts...);
}

} // namespace plait::test
