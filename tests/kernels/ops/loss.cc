#include <cmath>

#include "kernels/harness/op_table.h"

namespace plait::test {
namespace {

constexpr std::array<std::optional<LossReduction>, 3> reductions{LossReduction::mean,
                                                                 LossReduction::sum, std::nullopt};

/// A mean divides by `count`.
void reduce(std::optional<LossReduction> reduction, Array const &losses, int64_t count,
            Array &output) {
  if (!reduction) {
    output.values = losses.values;
    return;
  }
  long double sum = 0;
  for (double const loss : losses.values) {
    sum += loss;
  }
  output[0] = static_cast<double>(reduction == LossReduction::mean ? sum / count : sum);
}

Case with_ids(CrossEntropyAttrs const &attrs, Dims const &logits, Dims const &ids,
              DType dtype = DType::int64) {
  auto const classes = static_cast<double>(around(logits, logits.rank() == 1 ? 0 : attrs.dim)[1]);
  return {attrs, {{logits}, {ids, dtype}}, {{"target", 0, classes}}};
}

/// They need not add up to 1.
Case with_probabilities(CrossEntropyAttrs const &attrs, Dims const &logits) {
  return {attrs, {{logits}, {logits}}, {{"target", 0, 0.5}}};
}

Cases cross_entropy_cases() {
  using A = CrossEntropyAttrs;
  Cases all{
      with_ids({}, {7}, {}),
      with_ids({}, {1, 5}, {1}),
      with_ids({}, {4, 1}, {4}),
      with_ids({.dim = -1}, {2, 3, 19}, {2, 3}),
      with_ids({.dim = 0}, {5, 3}, {3}, DType::int32),
      with_ids({.dim = 2, .reduction = std::nullopt}, {2, 3, 4, 5}, {2, 3, 5}),
      with_ids({.ignore_index = 3}, {7001, 10}, {7001}),
      with_ids({.label_smoothing = 0.1, .reduction = std::nullopt}, {3, 23, 1001}, {3, 1001}),
      with_probabilities({}, {7}),
      with_probabilities({.dim = -1, .label_smoothing = 1}, {2, 3, 19}),
      with_probabilities({}, {131, 503}),
      {A{},
       {floats(5, 3), {{5}, DType::int64}},
       {{.operand = "target", .given = {2, -100, 0}}, {"input", 98, 102}}},
      {A{}, {floats(2, 3), {{2}, DType::int32}}, {{.operand = "target", .given = {-100}}}},
  };
  for (TensorShape const &shape : row_shapes()) {
    double const smoothing = all.size() % 2 == 0 ? 0 : 0.1;
    all.push_back(with_ids({.label_smoothing = smoothing}, shape.dims, {shape.dims[0]}));
  }
  all.push_back(with_probabilities({}, {5, 16}));
  all.push_back(with_probabilities({.label_smoothing = 0.1}, {1, 8200}));
  for (std::optional<LossReduction> const reduction : reductions) {
    all.push_back(with_ids({.reduction = reduction}, {0, 5}, {0}));
    for (double const smoothing : {0.0, 0.2}) {
      all.push_back(with_ids({1, -100, smoothing, reduction}, {6, 21}, {6}));
      all.push_back(with_ids({1, 1, smoothing, reduction}, {2, 4, 3, 3}, {2, 3, 3}, DType::int32));
      all.push_back(with_probabilities({1, -100, smoothing, reduction}, {6, 21}));
      all.push_back(with_probabilities({1, -100, smoothing, reduction}, {2, 4, 3, 3}));
    }
  }
  return all;
}

void cross_entropy(CrossEntropyAttrs const &attrs, ReferenceCall const &call) {
  Array const &target = call.inputs[1];
  bool const has_ids = target.dims.rank() < call.inputs[0].dims.rank();
  Array const logs = log_softmax(call.inputs[0], call.inputs[0].dims.rank() == 1 ? 0 : attrs.dim);
  int64_t const classes = logs.dims[1];
  Array losses{{logs.dims[0], logs.dims[2]}};
  int64_t counted = 0;
  for_each_index(losses.dims, [&](Dims const &at, int64_t sample) {
    if (has_ids && target[sample] == static_cast<double>(attrs.ignore_index)) {
      return;
    }
    ++counted;
    // The sum is long, and its rounding must not drown a finite difference.
    long double loss = 0;
    for (int64_t c = 0; c < classes; ++c) {
      int64_t const position = (at[0] * classes + c) * logs.dims[2] + at[1];
      double const wanted = has_ids ? static_cast<double>(target[sample] == static_cast<double>(c))
                                    : target[position];
      loss -= std::lerp(wanted, 1 / static_cast<double>(classes), attrs.label_smoothing) *
              logs[position];
    }
    losses[sample] = static_cast<double>(loss);
  });
  reduce(attrs.reduction, losses, counted, call.outputs[0]);
}

Cases pointwise_cases() {
  Cases all;
  for (PointwiseLoss const op : every<PointwiseLoss>()) {
    for (std::optional<LossReduction> const reduction : reductions) {
      for (TensorShape const &shape : elementwise_shapes()) {
        all.push_back({PointwiseLossAttrs{op, reduction}, {shape, shape}, {{"target", 0, 1}}});
      }
    }
  }
  return all;
}

void pointwise(PointwiseLossAttrs const &attrs, ReferenceCall const &call) {
  Array losses{call.inputs[0].dims};
  for (int64_t i = 0; i < losses.size(); ++i) {
    double const x = call.inputs[0][i];
    double const target = call.inputs[1][i];
    if (attrs.op == PointwiseLoss::mse) {
      losses[i] = (x - target) * (x - target);
    } else {
      double const p = activate(Activation::sigmoid, x);
      losses[i] = -target * std::log(p) - (1 - target) * std::log(1 - p);
    }
  }
  reduce(attrs.reduction, losses, losses.size(), call.outputs[0]);
}

OpTests const cross_entropy_tests{cross_entropy_cases, cross_entropy};
OpTests const pointwise_tests{pointwise_cases, pointwise};

} // namespace

} // namespace plait::test
