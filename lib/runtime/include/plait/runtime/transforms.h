#pragma once

#include "plait/runtime/graph.h"

// Each gives a graph with the same names and the same weights.

namespace plait {

/// The first dimension of every input becomes the variable dimension "batch", of at most `size`.
ComputationGraph with_batch_size(ComputationGraph const &graph, int64_t size);

/// The variable dimension called `name` gets `size` as its largest.
ComputationGraph with_dim(ComputationGraph const &graph, std::string_view name, int64_t size);

/// Mixed precision: matrix products, and what follows from them, compute in `dtype`. Inputs and
/// weights stay as they are, so gradients and updates of float32 weights are float32.
ComputationGraph with_precision(ComputationGraph const &graph, DType dtype);

} // namespace plait
