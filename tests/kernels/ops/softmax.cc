#include <cmath>

#include "kernels/harness/op_table.h"

namespace plait::test {

Array log_softmax(Array const &input, int64_t dim) {
  Array x{around(input.dims, dim), input.values};
  for_each_index({x.dims[0], x.dims[2]}, [&](Dims const &at, int64_t) {
    // Any shift gives the same result. This one makes that of a single class exactly 0.
    double const shift = x.dims[1] > 0 ? x(at[0], 0, at[1]) : 0;
    long double sum = 0;
    for (int64_t i = 0; i < x.dims[1]; ++i) {
      x(at[0], i, at[1]) -= shift;
      sum += std::exp(x(at[0], i, at[1]));
    }
    double const log_sum = std::log(static_cast<double>(sum));
    for (int64_t i = 0; i < x.dims[1]; ++i) {
      x(at[0], i, at[1]) -= log_sum;
    }
  });
  return x;
}

namespace {

Cases cases() {
  Cases all;
  for (SoftmaxOp const op : every<SoftmaxOp>()) {
    auto const add = [&](int64_t dim, TensorShape const &input) {
      all.push_back({SoftmaxAttrs{op, dim}, {input}});
    };
    add(-1, floats(7));
    add(-1, floats(3, 37));
    add(0, floats(5, 19));
    add(1, floats(2, 5, 3, 7));
    add(-2, floats(2, 3, 4, 2));
    add(3, floats(2, 3, 2, 16));
    add(1, floats(4, 1));
    add(1, floats(0, 3));
    add(1, floats(3, 0));
    add(-1, floats(131, 503));
    add(1, floats(3, 23, 1001));
    add(0, floats(70001));
    for (TensorShape const &shape : row_shapes()) {
      add(-1, shape);
    }
    // exp() of these overflows a float, or is 0.
    all.push_back({SoftmaxAttrs{op}, {floats(3, 21)}, {{"input", 98, 102}}});
    all.push_back({SoftmaxAttrs{op, 0}, {floats(5, 21)}, {{"input", -122, -118}}});
  }
  return all;
}

void reference(SoftmaxAttrs const &attrs, ReferenceCall const &call) {
  Array const logs = log_softmax(call.inputs[0], attrs.dim);
  for (int64_t i = 0; i < logs.size(); ++i) {
    call.outputs[0][i] = attrs.op == SoftmaxOp::softmax ? std::exp(logs[i]) : logs[i];
  }
}

OpTests const tests{cases, reference};

} // namespace

} // namespace plait::test
