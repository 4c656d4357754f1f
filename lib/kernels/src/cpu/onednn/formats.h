#pragma once

#include "plait/op-attrs/dtype.h"

namespace plait::cpu {

/// The dtype in which products of `dtype` are computed: bfloat16 where the processor has
/// instructions for it, and otherwise float32.
DType product_dtype(DType dtype);

} // namespace plait::cpu
