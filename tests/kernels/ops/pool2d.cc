#include <cmath>

#include "kernels/harness/op_table.h"

namespace plait::test {
namespace {

/// The positions that a window covers along one axis; some may lie outside the input.
struct Taps {
  int64_t first;
  int64_t end;
  int64_t step = 1;
};

struct Pooled {
  double maximum = -HUGE_VAL;
  double sum = 0;
  double count = 0;
};

Pooled pool(Array const &x, Dims const &at, Taps rows, Taps columns) {
  Pooled pooled;
  for (int64_t h = rows.first; h < rows.end; h += rows.step) {
    for (int64_t w = columns.first; w < columns.end; w += columns.step) {
      if (h >= 0 && h < x.dims[2] && w >= 0 && w < x.dims[3]) {
        double const value = x(at[0], at[1], h, w);
        pooled = {std::max(pooled.maximum, value), pooled.sum + value, pooled.count + 1};
      }
    }
  }
  return pooled;
}

template <class A>
Cases sliding_cases() {
  return {
      {A{{2, 2}}, {floats(2, 3, 4, 6)}},
      {A{{2, 3}}, {floats(2, 19, 5, 7)}},
      {A{{3, 3}, Size2{1, 2}}, {floats(2, 3, 5, 7)}},
      {A{{1, 2}, Size2{2, 3}}, {floats(2, 3, 5, 7)}},
      {A{{3, 4}, Size2{2, 1}, {1, 2}}, {floats(2, 17, 5, 4)}},
      {A{.kernel_size = {3, 3}, .stride = Size2{2, 2}, .ceil_mode = true}, {floats(2, 3, 7, 8)}},
      // Rounding up would start a last row of windows in the padding.
      {A{.kernel_size = {2, 3}, .padding = {1, 1}, .ceil_mode = true}, {floats(2, 3, 5, 6)}},
      {A{.kernel_size = {3, 3}, .ceil_mode = true}, {floats(2, 3, 2, 4)}},
      {A{{3, 3}, Size2{2, 2}, {1, 1}}, {floats(2, 8, 4, 3)}},
      {A{{1, 1}}, {floats(1, 1, 1, 1)}},
      {A{{2, 2}}, {floats(0, 3, 4, 4)}},
      {A{{2, 2}}, {floats(2, 0, 4, 4)}},
      {A{{2, 2}}, {floats(7, 32, 18, 18)}},
      {A{{3, 3}, Size2{2, 2}, {1, 1}}, {floats(5, 19, 27, 29)}},
  };
}

Cases max_cases() {
  Cases all = sliding_cases<MaxPool2dAttrs>();
  all.push_back({MaxPool2dAttrs{{3, 2}, Size2{1, 2}, {1, 0}, {2, 3}}, {floats(2, 3, 7, 8)}});
  all.push_back({MaxPool2dAttrs{{2, 2}, Size2{3, 2}, {1, 1}, {2, 2}, true}, {floats(2, 3, 7, 8)}});
  // No ties, and the winner at place 287, which neither a byte nor a bfloat16 can hold.
  Values rising{"input"};
  for (int i = 0; i < 17 * 17; ++i) {
    rising.given.push_back(std::exp2(i / 64.0) / 16);
  }
  std::swap(rising.given[287], rising.given[288]);
  all.push_back({MaxPool2dAttrs{{17, 17}}, {floats(1, 2, 17, 17)}, {rising}});
  return all;
}

void max_reference(MaxPool2dAttrs const &attrs, ReferenceCall const &call) {
  for_each_index(call.outputs[0].dims, [&](Dims const &at, int64_t position) {
    auto const taps = [&](int axis) {
      int64_t const first =
          at[2 + axis] * attrs.stride.value_or(attrs.kernel_size)[axis] - attrs.padding[axis];
      return Taps{first, first + attrs.kernel_size[axis] * attrs.dilation[axis],
                  attrs.dilation[axis]};
    };
    call.outputs[0][position] = pool(call.inputs[0], at, taps(0), taps(1)).maximum;
  });
}

Cases average_cases() {
  Cases all = sliding_cases<AvgPool2dAttrs>();
  for (bool const ceil_mode : {false, true}) {
    for (bool const count_include_pad : {false, true}) {
      all.push_back({AvgPool2dAttrs{{3, 4}, Size2{2, 3}, {1, 2}, ceil_mode, count_include_pad},
                     {floats(2, 3, 6, 8)}});
    }
  }
  return all;
}

void average_reference(AvgPool2dAttrs const &attrs, ReferenceCall const &call) {
  Array const &x = call.inputs[0];
  for_each_index(call.outputs[0].dims, [&](Dims const &at, int64_t position) {
    // What ceil_mode adds beyond the padding never counts.
    auto const taps = [&](int axis) {
      int64_t const first =
          at[2 + axis] * attrs.stride.value_or(attrs.kernel_size)[axis] - attrs.padding[axis];
      return Taps{
          first, std::min(first + attrs.kernel_size[axis], x.dims[2 + axis] + attrs.padding[axis])};
    };
    Taps const rows = taps(0);
    Taps const columns = taps(1);
    Pooled const pooled = pool(x, at, rows, columns);
    auto const area = static_cast<double>((rows.end - rows.first) * (columns.end - columns.first));
    call.outputs[0][position] = pooled.sum / (attrs.count_include_pad ? area : pooled.count);
  });
}

Cases adaptive_cases() {
  Cases all;
  for (AdaptivePoolOp const op : every<AdaptivePoolOp>()) {
    auto const add = [&](Size2 output_size, TensorShape const &input) {
      all.push_back({AdaptivePool2dAttrs{op, output_size}, {input}});
    };
    add({1, 1}, floats(2, 19, 3, 4));
    add({2, 3}, floats(2, 3, 4, 6));
    add({3, 4}, floats(2, 17, 5, 7));
    add({5, 7}, floats(2, 3, 2, 3));
    add({7, 2}, floats(2, 3, 3, 5));
    add({2, 1}, floats(2, 16, 3, 2));
    add({2, 2}, floats(1, 1, 1, 1));
    add({2, 2}, floats(0, 3, 4, 4));
    add({7, 9}, floats(5, 19, 27, 29));
  }
  return all;
}

void adaptive_reference(AdaptivePool2dAttrs const &attrs, ReferenceCall const &call) {
  Array const &x = call.inputs[0];
  for_each_index(call.outputs[0].dims, [&](Dims const &at, int64_t position) {
    auto const taps = [&](int axis) {
      int64_t const from = x.dims[2 + axis];
      int64_t const to = attrs.output_size[axis];
      return Taps{at[2 + axis] * from / to, ((at[2 + axis] + 1) * from + to - 1) / to};
    };
    Pooled const pooled = pool(x, at, taps(0), taps(1));
    call.outputs[0][position] =
        attrs.op == AdaptivePoolOp::max ? pooled.maximum : pooled.sum / pooled.count;
  });
}

OpTests const max_tests{max_cases, max_reference};
OpTests const average_tests{average_cases, average_reference};
OpTests const adaptive_tests{adaptive_cases, adaptive_reference};

} // namespace

} // namespace plait::test
