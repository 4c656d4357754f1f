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

/// Whether views may be shorter than the setup says.
bool has_variable_sizes(KernelSetup const &setup);

} // namespace plait
