#pragma once

#include <algorithm>

#include "memory/scratch.h"
#include "plait/op-attrs/ops/pool2d.h"

namespace plait::cpu {

/// Where one output position reads along one axis.
struct Window {
  int64_t start; ///< Of the window, which may lie in the padding.
  int64_t stop;
  int64_t begin; ///< Its taps within the input are begin, begin + dilation, ... below end.
  int64_t end;
  float share; ///< This axis's factor in the mean.
};

/// The output positions whose windows span one input position.
struct Readers {
  int64_t begin;
  int64_t end;
};

/// How the windows of any kind of pooling lie along one axis.
struct PoolAxis {
  std::optional<int64_t> kernel_size; ///< Absent if the windows adapt to the output's size.
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  bool counts_padding = false;

  /// No window spans more input positions than this.
  int64_t max_span(int64_t inputs, int64_t outputs) const {
    return kernel_size ? std::min((*kernel_size - 1) * dilation + 1, inputs + padding)
                       : std::min(inputs / outputs + 2, inputs);
  }

  Window window(int64_t at, int64_t inputs, int64_t outputs) const {
    int64_t const start = kernel_size ? at * stride - padding : at * inputs / outputs;
    int64_t const stop = kernel_size ? start + (*kernel_size - 1) * dilation + 1
                                     : ((at + 1) * inputs + outputs - 1) / outputs;
    int64_t const begin = start < 0 ? (start % dilation + dilation) % dilation : start;
    int64_t const end = std::min(stop, inputs);
    int64_t const count = counts_padding ? std::min(stop, inputs + padding) - start : end - begin;
    return {start, stop, begin, end, 1 / static_cast<float>(std::max<int64_t>(count, 1))};
  }
};

/// The windows and readers of one axis, worked out once a call so that inner loops divide nothing.
class AxisTables {
public:
  struct View {
    Window const *windows;
    Readers const *readers;
  };

  AxisTables() = default;
  AxisTables(size_t &workspace, int64_t max_inputs, int64_t max_outputs)
      : windows_(workspace, max_outputs), readers_(workspace, max_inputs) {}

  View fill(CallContext const &context, PoolAxis const &axis, int64_t inputs,
            int64_t outputs) const {
    Window *const windows = windows_.in(context);
    for (int64_t at = 0; at < outputs; ++at) {
      windows[at] = axis.window(at, inputs, outputs);
    }
    Readers current{0, 0};
    for (int64_t at = 0; at < inputs; ++at) {
      while (current.end < outputs && windows[current.end].start <= at) {
        ++current.end;
      }
      while (current.begin < current.end && windows[current.begin].stop <= at) {
        ++current.begin;
      }
      readers_.in(context)[at] = current;
    }
    return {windows, readers_.in(context)};
  }

private:
  Scratch<Window> windows_;
  Scratch<Readers> readers_;
};

using PoolAxes = std::array<PoolAxis, 2>;

} // namespace plait::cpu
