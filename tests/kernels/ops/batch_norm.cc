#include <cmath>

#include "kernels/harness/op_table.h"

namespace plait::test {
namespace {

Cases cases() {
  using A = BatchNormAttrs;
  Cases all{
      {A{}, {floats(7, 19)}},
      {A{}, {floats(3, 4, 5)}},
      {A{}, {floats(2, 17, 3, 4)}},
      {A{}, {floats(2, 3, 2, 3, 4)}},
      {A{.eps = 0.25, .momentum = 0.75}, {floats(3, 4, 5)}},
      {A{.momentum = 0}, {floats(3, 4, 5)}},
      {A{.affine = false}, {floats(3, 4, 5)}},
      {A{.track_running_stats = false}, {floats(3, 4, 5)}},
      {A{.affine = false, .track_running_stats = false, .activation = Activation::relu},
       {floats(3, 4, 5)}},
      {A{}, {floats(1, 1, 9)}},
      {A{}, {floats(0, 3, 2, 2)}},
      {A{}, {floats(4, 0, 3)}},
      {A{}, {floats(4, 3, 0)}},
      {A{}, {floats(131, 503)}},
      {A{.activation = Activation::relu}, {floats(3, 16, 2, 2)}},
      {A{}, {floats(2, 3, 16)}},
      {A{}, {floats(7, 8, 17, 19)}},
      {A{}, {floats(5, 1032)}},
      {A{.activation = Activation::relu}, {floats(5, 19, 27, 29)}},
  };
  for (Activation const activation : every<Activation>()) {
    all.push_back({A{.activation = activation}, {floats(3, 18, 2, 2)}});
  }
  // The mean is 200 deviations from zero: E[x^2] - E[x]^2 would lose 200 times what is allowed.
  for (TensorShape const &shape : {floats(9, 3, 8), floats(33, 3, 701)}) {
    all.push_back({A{}, {shape}, {{"input", 396.5, 403.5}, {"running_mean", 399, 401}}, 200});
  }
  for (Case &each : all) {
    each.fixed_dim = 1;
    each.values.push_back({"running_var", 0.5, 2});
    each.values.push_back({.operand = "num_batches_tracked", .given = {41}});
  }
  return all;
}

void reference(BatchNormAttrs const &attrs, ReferenceCall const &call) {
  Array const x{around(call.inputs[0].dims, 1), call.inputs[0].values};
  Array y{x.dims};
  Dims const samples{x.dims[0], x.dims[2]};
  auto const count = static_cast<double>(element_count(samples));
  // Unlike PyTorch, Plait does not count an empty batch in num_batches_tracked.
  bool const updates = call.training && attrs.track_running_stats && x.size() > 0;

  for (int64_t c = 0; c < x.dims[1]; ++c) {
    auto const average = [&](auto const &of) {
      long double sum = 0;
      for_each_index(samples, [&](Dims const &at, int64_t) { sum += of(x(at[0], c, at[1])); });
      return static_cast<double>(sum / count);
    };
    double mean = average([](double value) { return value; });
    double variance = average([&](double value) { return (value - mean) * (value - mean); });
    if (updates) {
      call.buffers[0][c] = std::lerp(call.buffers[0][c], mean, attrs.momentum);
      call.buffers[1][c] =
          std::lerp(call.buffers[1][c], variance * count / (count - 1), attrs.momentum);
    } else if (attrs.track_running_stats) {
      mean = call.buffers[0][c];
      variance = call.buffers[1][c];
    }
    double const scale = (attrs.affine ? call.weights[0][c] : 1) / std::sqrt(variance + attrs.eps);
    double const shift = attrs.affine ? call.weights[1][c] : 0;
    for_each_index(samples, [&](Dims const &at, int64_t) {
      y(at[0], c, at[1]) = activate(attrs.activation, (x(at[0], c, at[1]) - mean) * scale + shift);
    });
  }
  if (updates) {
    call.buffers[2][0] += 1;
  }
  call.outputs[0].values = y.values;
}

OpTests const tests{cases, reference};

} // namespace

} // namespace plait::test
