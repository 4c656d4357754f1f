#include "plait/kernels/dim_order.h"

#include "plait/op-attrs/format.h"

namespace plait {

DimOrder::DimOrder(Dims const &outermost_first) {
  for (int depth = 0; depth < outermost_first.rank(); ++depth) {
    require(std::ranges::count(outermost_first, depth) == 1,
            "order {} must hold each dimension once", outermost_first);
    dims_[depth] = static_cast<uint8_t>(outermost_first[depth]);
  }
}

DimOrder DimOrder::with_innermost(int dim, int rank) {
  require(rank <= max_rank, "rank {} is above the limit of {}", rank, max_rank);
  dim = resolve_dim(dim, rank);
  DimOrder order;
  std::rotate(order.dims_.begin() + dim, order.dims_.begin() + dim + 1, order.dims_.begin() + rank);
  return order;
}

bool DimOrder::fits(int rank) const {
  for (int depth = rank; depth < max_rank; ++depth) {
    if ((*this)[depth] != depth) {
      return false;
    }
  }
  return true;
}

Dims strides_of(Dims const &dims, DimOrder order) {
  require(order.fits(dims.rank()), "the order has more dimensions than {}", dims);
  Dims strides = dims;
  int64_t stride = 1;
  for (int depth = dims.rank() - 1; depth >= 0; --depth) {
    strides[order[depth]] = stride;
    stride = checked_product(stride, dims[order[depth]]);
  }
  return strides;
}

bool same_layout(Dims const &dims, DimOrder a, DimOrder b) {
  if (a == b || element_count(dims) == 0) {
    return true;
  }
  Dims const in_a = strides_of(dims, a);
  Dims const in_b = strides_of(dims, b);
  for (int dim = 0; dim < dims.rank(); ++dim) {
    if (dims[dim] != 1 && in_a[dim] != in_b[dim]) {
      return false;
    }
  }
  return true;
}

std::string to_string(DimOrder order, int rank) {
  if (order.is_row_major()) {
    return "row-major";
  }
  if (order == DimOrder::channels_last(rank)) {
    return "channels-last";
  }
  Dims dims;
  while (dims.rank() < rank || !order.fits(dims.rank())) {
    dims.push_back(order[dims.rank()]);
  }
  return to_string(dims);
}

} // namespace plait
