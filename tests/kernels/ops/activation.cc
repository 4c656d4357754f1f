#include <cmath>
#include <numbers>

#include "kernels/harness/op_table.h"

namespace plait::test {

double activate(std::optional<Activation> activation, double x) {
  using std::numbers::pi;
  if (activation) {
    switch (*activation) {
      case Activation::relu: return std::max(x, 0.0);
      case Activation::sigmoid: return 1 / (1 + std::exp(-x));
      case Activation::tanh: return std::tanh(x);
      case Activation::gelu: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
      case Activation::gelu_tanh:
        return x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
      case Activation::silu: return x / (1 + std::exp(-x));
    }
  }
  return x;
}

namespace {

Cases cases() {
  Cases all;
  for (Activation const op : every<Activation>()) {
    for (TensorShape const &shape : elementwise_shapes()) {
      all.push_back({ActivationAttrs{op}, {shape}});
    }
  }
  return all;
}

void reference(ActivationAttrs const &attrs, ReferenceCall const &call) {
  for (int64_t i = 0; i < call.inputs[0].size(); ++i) {
    call.outputs[0][i] = activate(attrs.op, call.inputs[0][i]);
  }
}

OpTests const tests{cases, reference};

} // namespace

} // namespace plait::test
