#pragma once

#include "plait/kernels/communicator.h"

namespace plait::communicate {

/// Merges elements `first` to `first + count` of all `inputs`, in their order, into the start of
/// `output`, which may be that part of an input. Floating values are merged in float32 and rounded
/// once; their maximum is NaN if one is.
void combine(DType dtype, Combiner combiner, std::span<std::byte const *const> inputs,
             int64_t first, int64_t count, std::byte *output);

} // namespace plait::communicate
