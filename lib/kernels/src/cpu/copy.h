#pragma once

#include "cpu/threads.h"
#include "memory/strided.h"
#include "plait/kernels/kernel.h"

namespace plait::cpu {

/// Copies or adds a box of `dims`, converting between dtypes.
void copy(Threads threads, Dims const &dims, Strided<void const> const &from,
          Strided<void> const &to, GradientMode mode = GradientMode::overwrite);

inline void copy(Threads threads, ConstTensorView const &from, TensorView const &to,
                 GradientMode mode = GradientMode::overwrite) {
  copy(threads, to.dims(), strided(from), strided(to), mode);
}

void fill(Threads threads, TensorView const &tensor, double value);

} // namespace plait::cpu
