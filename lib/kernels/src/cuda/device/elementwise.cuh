#pragma once

#include "cuda/device/floats.cuh"
#include "cuda/device/loops.cuh"

// An element-wise function has `value(x)` and `gradient(seen, dy)`, on packs. What backward has
// `seen` is the input, or the output if `reads_output()`. One function serves a family of
// operators, with a branch that the whole grid takes alike.

namespace plait::cuda {

template <class Function>
PLAIT_KERNEL apply_function(Function function, Source x, Target y, int64_t count) {
  for (PackAt const at : own_packs(count)) {
    y.overwrite(at, function.value(x[at]));
  }
}

template <class Function>
PLAIT_KERNEL apply_gradient(Function function, Source seen, Source dy, Target dx, int64_t count) {
  for (PackAt const at : own_packs(count)) {
    auto const [before, gradient] = read_both(seen, dy, at);
    dx.store(at, function.gradient(before, gradient));
  }
}

} // namespace plait::cuda
