#include "plait/op-attrs/ops/batch_matmul.h"

#include "ops/checks.h"

namespace plait {

OpSignature infer(BatchMatmulAttrs const &attrs, Operands inputs) {
  require_floating(inputs[0]);
  require_same_dtype(inputs[0], inputs[1]);
  require_min_rank(inputs[0], 2);
  require_min_rank(inputs[1], 2);
  Dims const &a = inputs[0].shape.dims;
  Dims const &b = inputs[1].shape.dims;
  auto const rows = [](Dims const &dims, bool transposed) {
    return dims[dims.rank() - (transposed ? 1 : 2)];
  };
  int64_t const depth = rows(a, !attrs.transpose_input);
  require(depth == rows(b, attrs.transpose_other),
          "input {} has {} columns but other {} has {} rows", a, depth, b,
          rows(b, attrs.transpose_other));

  Dims dims = in_context("the batch dimensions of input and other", [&] {
    return broadcast_dims(a.slice(0, a.rank() - 2), b.slice(0, b.rank() - 2));
  });
  dims.push_back(rows(a, attrs.transpose_input));
  dims.push_back(rows(b, !attrs.transpose_other));
  return {.outputs = {{"output", {dims, inputs[0].shape.dtype}}},
          .flops = 2 * elements(dims) * static_cast<double>(depth),
          .couples_samples = dims.rank() == 2 && attrs.transpose_input};
}

} // namespace plait
