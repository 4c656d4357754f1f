#pragma once

#include "plait/op-attrs/dtype.h"

namespace plait::cpu {

/// Copies `count` contiguous elements from one dtype to another, on the calling thread. If `adds`,
/// both are floating and the elements are added to what is there.
void convert(void const *from, DType from_dtype, void *to, DType to_dtype, int64_t count,
             bool adds);

} // namespace plait::cpu
