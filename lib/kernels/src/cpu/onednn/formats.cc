#include "cpu/onednn/formats.h"

#include <oneapi/dnnl/dnnl.h>

#include "dispatch/setup.h"

namespace plait::cpu {

DType product_dtype(DType dtype) {
  constexpr unsigned needed = dnnl_cpu_isa_avx512_core_bf16;
  static bool const has_bfloat16 =
      (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & needed) == needed;
  return dtype == DType::bfloat16 && has_bfloat16 ? dtype : DType::float32;
}

void compute_in(DType dtype, OperandSetup &operand) {
  DType const gradient = gradient_dtype(operand) == dtype ? dtype : DType::float32;
  if (operand.gradient && gradient != gradient_dtype(operand)) {
    // It is staged, and the copy back can do the adding.
    operand.gradient = GradientMode::overwrite;
  }
  operand.shape.dtype = dtype;
  operand.gradient_dtype = gradient;
}

} // namespace plait::cpu
