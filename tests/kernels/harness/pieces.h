#pragma once

#include "kernels/harness/array.h"
#include "plait/op-attrs/parallel_shape.h"

namespace plait::test {

/// What `rank` holds of `whole`. The terms of a partial value are far from the value itself.
Array piece_of(Array const &whole, ParallelTensorShape const &layout, int rank);

/// Joins every rank's piece: one whole tensor for each copy that the layout has.
std::vector<Array> joined(std::vector<Array> const &pieces, ParallelTensorShape const &layout);

} // namespace plait::test
