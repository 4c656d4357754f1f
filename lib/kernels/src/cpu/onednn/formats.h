#pragma once

#include "plait/kernels/kernel.h"

namespace plait::cpu {

/// The dtype in which products of `dtype` are computed: bfloat16 where the processor has
/// instructions for it, and otherwise float32.
DType product_dtype(DType dtype);

/// Asks for an operand in `dtype`, and for its gradient in that or float32.
void compute_in(DType dtype, OperandSetup &operand);

} // namespace plait::cpu
