#pragma once

#include "memory/strided_loop.h"
#include "plait/kernels/kernel.h"

// batch_matmul and its gradients, as plain products.

namespace plait {

/// The matrices of a row-major tensor, or their transposes.
struct Matrices {
  ConstTensorView view;
  bool is_transposed = false;

  Matrices transposed() const { return {view, !is_transposed}; }
  int64_t rows() const { return view.dims()[view.shape.rank() - (is_transposed ? 1 : 2)]; }
  int64_t columns() const { return transposed().rows(); }
  Dims batch() const { return view.dims().slice(0, view.shape.rank() - 2); }

  Dims batch_strides(int rank) const {
    return broadcast_strides(view.dims(), {}, rank + 2).slice(0, rank);
  }
};

/// result = left right, summed over the batch dimensions that the result lacks.
struct Product {
  Matrices left;
  Matrices right;
  Matrices result;
  bool adds = false;

  /// Offsets in left, right and result.
  struct Loops {
    StridedLoop results;
    StridedLoop terms; ///< Of each result.
  };

  Loops loops() const;
};

Product forward_product(BatchMatmulAttrs const &attrs, std::span<ConstTensorView const> inputs,
                        ConstTensorView const &output);

/// Of the gradient of input `side`. Its result is never transposed.
Product gradient_product(BatchMatmulAttrs const &attrs, size_t side,
                         std::span<ConstTensorView const> inputs, ConstTensorView const &dy,
                         ConstTensorView const &gradient, GradientMode mode);

/// Asks for the operands in `dtype`, and for gradients that are sums over the batch in float32.
void multiply_in(DType dtype, KernelSetup &setup);

} // namespace plait
