#include <cmath>

#include "kernels/harness/op_table.h"

namespace plait::test {
namespace {

Cases cases() {
  std::vector<std::vector<TensorShape>> shapes{
      {floats(3, 19), floats()},
      {floats(), floats(3, 19)},
      {floats(3, 19), floats(19)},
      {floats(19), floats(3, 19)},
      {floats(3, 19), floats(3, 1)},
      {floats(5, 1), floats(1, 18)},
      {floats(2, 5, 3, 4), floats(5, 1, 1)},
      {floats(2, 1, 3, 1, 2, 1, 2, 1), floats(2, 1, 2, 1, 2, 1, 3)},
      {floats(0, 4), floats(1, 4)},
      {floats(3, 1), floats(3, 0)},
      {floats(131, 503), floats(503)},
      {floats(7, 1, 1), floats(5, 7, 37, 53)},
      {floats(70001), floats(1)},
      {floats(3, 16), floats(16)},
      {floats(3, 1), floats(3, 16)},
      {floats(3, 16), floats()},
      {floats(1031, 8), floats(8)},
  };
  // Each of three dimensions is shared, or broadcast from one side or the other.
  for_each_index({3, 3, 3}, [&](Dims const &pattern, int64_t) {
    std::vector pair(2, floats(2, 3, 5));
    for (int dim = 0; dim < 3; ++dim) {
      if (pattern[dim] < 2) {
        pair[pattern[dim]].dims[dim] = 1;
      }
    }
    shapes.push_back(pair);
  });
  for (TensorShape const &shape : elementwise_shapes()) {
    shapes.push_back({shape, shape});
  }

  Cases all;
  for (BinaryOp const op : every<BinaryOp>()) {
    for (std::vector<TensorShape> const &pair : shapes) {
      all.push_back({BinaryAttrs{op},
                     pair,
                     {{"input", op == BinaryOp::pow ? 0.5 : -2, 2},
                      {"other", op == BinaryOp::div ? 0.5 : -2, 2}}});
    }
  }
  return all;
}

double combine(BinaryOp op, double a, double b) {
  switch (op) {
    case BinaryOp::add: return a + b;
    case BinaryOp::sub: return a - b;
    case BinaryOp::mul: return a * b;
    case BinaryOp::div: return a / b;
    case BinaryOp::pow: return std::pow(a, b);
    case BinaryOp::maximum: return std::max(a, b);
    case BinaryOp::minimum: break;
  }
  return std::min(a, b);
}

void reference(BinaryAttrs const &attrs, ReferenceCall const &call) {
  for_each_index(call.outputs[0].dims, [&](Dims const &index, int64_t position) {
    call.outputs[0][position] =
        combine(attrs.op, broadcast_at(call.inputs[0], index), broadcast_at(call.inputs[1], index));
  });
}

OpTests const tests{cases, reference};

} // namespace

} // namespace plait::test
