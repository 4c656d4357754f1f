#pragma once

#include "support/cuda/libraries/convolution.h"

#include <cudnn_graph.h>

#include <map>
#include <memory>

namespace plait::emulator::libraries {

/// What a caller has told one cuDNN descriptor. The real library has checked all of it, but does
/// not give back a graph's operations or a variant pack's pointers.
struct Record {
  cudnnBackendDescriptorType_t type{};
  bool finalized = false;
  bool has_handle = false;
  std::map<cudnnBackendAttributeName_t, std::vector<int64_t>> integers; ///< Also enumerators.
  std::map<cudnnBackendAttributeName_t, double> reals;
  std::map<cudnnBackendAttributeName_t, std::vector<void *>> pointers;
  std::map<cudnnBackendAttributeName_t, std::shared_ptr<Record const>> parts;
  /// The operations of a graph, or of the graph that a heuristic, engine or plan came from.
  std::vector<std::shared_ptr<Record const>> operations;
};

/// The operation of `plan` on the tensors of the variant pack `pack`. Refuses a pack that does not
/// fit the plan, and a plan that is not one two-dimensional convolution.
Convolution bind_convolution(Record const &plan, Record const &pack);

/// Null if the pack has none.
void *workspace_of(Record const &pack);

} // namespace plait::emulator::libraries
