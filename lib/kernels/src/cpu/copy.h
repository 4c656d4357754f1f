#pragma once

#include "cpu/threads.h"
#include "plait/kernels/kernel.h"

namespace plait::cpu {

/// Elements at any strides. Those of a source may be 0 or negative.
template <class Void>
struct Strided {
  Void *data;
  DType dtype;
  Dims strides;
};

/// `data` plus a number of elements.
template <class Void>
Void *advanced(Void *data, int64_t elements, DType dtype) {
  using Byte = std::conditional_t<std::is_const_v<Void>, std::byte const, std::byte>;
  return static_cast<Byte *>(data) + elements * size_of(dtype);
}

template <class Void>
Strided<Void> strided(BasicTensorView<Void> const &view) {
  return {view.data, view.dtype(), strides_of(view.dims(), view.order)};
}

/// Copies or adds a box of `dims`, converting between dtypes.
void copy(Threads threads, Dims const &dims, Strided<void const> const &from,
          Strided<void> const &to, GradientMode mode = GradientMode::overwrite);

inline void copy(Threads threads, ConstTensorView const &from, TensorView const &to,
                 GradientMode mode = GradientMode::overwrite) {
  copy(threads, to.dims(), strided(from), strided(to), mode);
}

void fill(Threads threads, TensorView const &tensor, double value);

} // namespace plait::cpu
