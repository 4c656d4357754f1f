#include "memory/strided.h"

#include "memory/strided_loop.h"

namespace plait {

Strided<void const> repeated(ConstTensorView const &view, int rank) {
  return {view.data, view.dtype(), broadcast_strides(view.dims(), view.order, rank)};
}

std::optional<int> contiguous_dim(Dims const &dims, Dims const &strides) {
  for (int dim = 0; dim < dims.rank(); ++dim) {
    if (dims[dim] > 1 && strides[dim] == 1) {
      return dim;
    }
  }
  return std::nullopt;
}

DimOrder by_falling_stride(Dims const &strides) {
  Dims order;
  for (int dim = 0; dim < strides.rank(); ++dim) {
    order.push_back(dim);
    for (int at = dim; at > 0 && strides[static_cast<int>(order[at - 1])] < strides[dim]; --at) {
      std::swap(order[at - 1], order[at]);
    }
  }
  return DimOrder{order};
}

} // namespace plait
