#pragma once

#include <algorithm>

#include "plait/kernels/kernel.h"

namespace plait {

/// Where one output position reads along one axis.
struct Window {
  int64_t start; ///< Of the window, which may lie in the padding.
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
  int64_t extent = 0; ///< From a window's first tap to its last; 0 if they adapt to the output.
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  bool counts_padding = false;

  constexpr bool adapts() const { return extent == 0; }

  /// No window spans more input positions than this.
  int64_t max_span(int64_t inputs, int64_t outputs) const {
    return adapts() ? std::min(inputs / outputs + 2, inputs) : std::min(extent, inputs + padding);
  }

  constexpr Window window(int64_t at, int64_t inputs, int64_t outputs) const {
    int64_t const start = adapts() ? at * inputs / outputs : at * stride - padding;
    int64_t const stop = adapts() ? ((at + 1) * inputs + outputs - 1) / outputs : start + extent;
    int64_t const begin = start < 0 ? dilation - 1 - (-start - 1) % dilation : start;
    int64_t const end = std::min(stop, inputs);
    int64_t const count = counts_padding ? std::min(stop, inputs + padding) - start : end - begin;
    return {start, begin, end, 1 / static_cast<float>(std::max<int64_t>(count, 1))};
  }

  constexpr Readers readers(int64_t at, int64_t inputs, int64_t outputs) const {
    if (adapts()) {
      return {at * outputs / inputs, ((at + 1) * outputs + inputs - 1) / inputs};
    }
    int64_t const padded = at + padding;
    return {padded < extent ? 0 : (padded - extent) / stride + 1,
            std::min(padded / stride + 1, outputs)};
  }
};

struct Pooling {
  explicit Pooling(MaxPool2dAttrs const &attrs);
  explicit Pooling(AvgPool2dAttrs const &attrs);
  explicit Pooling(AdaptivePool2dAttrs const &attrs) : is_max(attrs.op == AdaptivePoolOp::max) {}

  /// A place in a window is its row times this, plus its column.
  int64_t span(KernelSetup const &setup) const;

  /// What backward needs: each winner's place, as the smallest float that holds it exactly.
  std::vector<TensorShape> saved(KernelSetup const &setup) const;

  bool is_max;
  std::array<PoolAxis, 2> axes;
};

} // namespace plait
