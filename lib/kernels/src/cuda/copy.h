#pragma once

#include "memory/strided.h"
#include "plait/kernels/kernel.h"

namespace plait::cuda {

/// Copies or adds a box of `dims`, converting between dtypes.
void copy(Stream stream, Dims const &dims, Strided<void const> const &from, Strided<void> const &to,
          GradientMode mode = GradientMode::overwrite);

inline void copy(Stream stream, ConstTensorView const &from, TensorView const &to,
                 GradientMode mode = GradientMode::overwrite) {
  copy(stream, to.dims(), strided(from), strided(to), mode);
}

void fill(Stream stream, Dims const &dims, Strided<void> const &to, double value);

inline void fill(Stream stream, TensorView const &tensor, double value) {
  fill(stream, tensor.dims(), strided(tensor), value);
}

/// Readies a gradient for a kernel that only adds to it, or writes only part of it.
inline void clear_unless_added(Stream stream, TensorView const &gradient,
                               std::optional<GradientMode> mode) {
  if (mode == GradientMode::overwrite) {
    fill(stream, gradient, 0);
  }
}

} // namespace plait::cuda
