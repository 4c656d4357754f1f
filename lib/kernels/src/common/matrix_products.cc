#include "common/matrix_products.h"

#include "dispatch/setup.h"

namespace plait {

Product::Loops Product::loops() const {
  Dims kept = broadcast_dims(left.batch(), right.batch());
  int const rank = kept.rank();
  std::array const strides{left.batch_strides(rank), right.batch_strides(rank),
                           result.batch_strides(rank)};
  Dims summed = Dims::filled(rank, 1);
  for (int dim = 0; dim < rank; ++dim) {
    if (strides[2][dim] == 0) {
      std::swap(kept[dim], summed[dim]);
    }
  }
  return {{kept, {}, {strides[0], strides[1], strides[2]}}, {summed, {}, {strides[0], strides[1]}}};
}

Product forward_product(BatchMatmulAttrs const &attrs, std::span<ConstTensorView const> inputs,
                        ConstTensorView const &output) {
  return {{inputs[0], attrs.transpose_input}, {inputs[1], attrs.transpose_other}, {output}};
}

// For C = A B: dA = dC B^T and dB = A^T dC.
Product gradient_product(BatchMatmulAttrs const &attrs, size_t side,
                         std::span<ConstTensorView const> inputs, ConstTensorView const &dy,
                         ConstTensorView const &gradient, GradientMode mode) {
  auto const [a, b, dc, unused] = forward_product(attrs, inputs, dy);
  Matrices const left = side == 0 ? dc : a.transposed();
  Matrices const right = side == 0 ? b.transposed() : dc;
  bool const adds = mode == GradientMode::accumulate;
  return (side == 0 ? a : b).is_transposed
             ? Product{right.transposed(), left.transposed(), {gradient}, adds}
             : Product{left, right, {gradient}, adds};
}

void multiply_in(DType dtype, KernelSetup &setup) {
  compute_in(dtype, setup.outputs[0]);
  int64_t const products = element_count(Matrices{{.shape = setup.outputs[0].shape}}.batch());
  for (OperandSetup &input : setup.inputs) {
    compute_in(dtype, input);
    if (element_count(Matrices{{.shape = input.shape}}.batch()) != products) {
      sum_gradient_in_float32(input);
    }
  }
}

} // namespace plait
