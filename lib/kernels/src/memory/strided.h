#pragma once

#include <optional>

#include "plait/kernels/tensor.h"

namespace plait {

/// Elements at any strides. Those of a source may be 0 or negative.
template <class Void>
struct Strided {
  Void *data;
  DType dtype;
  Dims strides;
};

/// `data` plus a number of elements.
template <class Void>
constexpr Void *advanced(Void *data, int64_t elements, DType dtype) {
  using Byte = std::conditional_t<std::is_const_v<Void>, std::byte const, std::byte>;
  return static_cast<Byte *>(data) + elements * size_of(dtype);
}

template <class Void>
Strided<Void> strided(BasicTensorView<Void> const &view) {
  return {view.data, view.dtype(), strides_of(view.dims(), view.order)};
}

/// A view as it is read when it is broadcast to `rank` dimensions.
Strided<void const> repeated(ConstTensorView const &view, int rank);

/// The dimension above size 1 along which these elements are neighbours, if there is one.
std::optional<int> contiguous_dim(Dims const &dims, Dims const &strides);

DimOrder by_falling_stride(Dims const &strides);

} // namespace plait
