#pragma once

#include "plait/kernels/kernel.h"

namespace plait {

/// Refuses a setup that does not fit the operator, and returns the signature at its bounds.
OpSignature check_setup(OpAttrs const &attrs, KernelSetup const &setup);

/// `setup` with each operand in the order that the operator prefers.
KernelSetup in_preferred_order(OpAttrs const &attrs, KernelSetup setup);

inline DType gradient_dtype(OperandSetup const &operand) {
  return operand.gradient_dtype.value_or(operand.shape.dtype);
}

/// For a kernel that adds to a gradient many times, which a narrow dtype would round each time.
inline void sum_gradient_in_float32(OperandSetup &operand) {
  if (operand.gradient && gradient_dtype(operand) != DType::float32) {
    operand.gradient = GradientMode::overwrite;
    operand.gradient_dtype = DType::float32;
  }
}

/// Asks for an operand in `dtype`, and for its gradient in that or float32.
void compute_in(DType dtype, OperandSetup &operand);

/// Of all the inputs, weights and outputs together.
int64_t operand_bytes(KernelSetup const &setup);

/// Whether views may be shorter than the setup says.
bool has_variable_sizes(KernelSetup const &setup);

} // namespace plait
