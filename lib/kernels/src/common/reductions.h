#pragma once

#include "plait/kernels/tensor.h"

namespace plait {

/// The `result` of reducing `input`, as `keepdim` would give it.
template <class View>
View with_kept_dims(View result, ConstTensorView const &input, DimSet reduced) {
  result.shape.dims = input.dims();
  result.order = {};
  for (int dim = 0; dim < input.shape.rank(); ++dim) {
    result.shape.dims[dim] = reduced[dim] ? 1 : input.dims()[dim];
  }
  return result;
}

/// What turns sums into means.
inline double mean_scale(ConstTensorView const &input, ConstTensorView const &result) {
  return static_cast<double>(result.size()) / static_cast<double>(input.size());
}

/// The order in which each result comes from one row.
inline DimOrder reduced_innermost(DimSet reduced, int rank) {
  Dims order;
  for (bool const inner : {false, true}) {
    for (int dim = 0; dim < rank; ++dim) {
      if (reduced[dim] == inner) {
        order.push_back(dim);
      }
    }
  }
  return DimOrder{order};
}

} // namespace plait
