#pragma once

#include "common/pool_axis.h"
#include "memory/scratch.h"

namespace plait::cpu {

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
    for (int64_t at = 0; at < inputs; ++at) {
      readers_.in(context)[at] = axis.readers(at, inputs, outputs);
    }
    return {windows, readers_.in(context)};
  }

private:
  Scratch<Window> windows_;
  Scratch<Readers> readers_;
};

} // namespace plait::cpu
