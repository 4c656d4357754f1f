#include "common/matrix_products.h"
#include "cuda/libraries/blas.h"
#include "cuda/ops.h"
#include "dispatch/setup.h"
#include "memory/scratch.h"
#include "memory/strided.h"

namespace plait::cuda {
namespace {

GemmOperand<void const> operand_of(Matrices const &matrices, int64_t offset, int64_t batch_stride) {
  ConstTensorView const &view = matrices.view;
  return {advanced(view.data, offset, view.dtype()), view.dims().back(), batch_stride,
          matrices.is_transposed};
}

/// Whether a run of terms is one longer product, as for the gradient of a matrix that all samples
/// share: so it is when both sides' matrices follow one another along the summed dimension.
bool stacks_terms(Product const &product, StridedLoop const &terms) {
  int64_t const depth = product.left.columns();
  return product.left.is_transposed && !product.right.is_transposed &&
         terms.inner_strides()[0] == depth * product.left.rows() &&
         terms.inner_strides()[1] == depth * product.right.columns();
}

class BatchMatmul final : public Kernel {
public:
  BatchMatmul(BatchMatmulAttrs const &attrs, Blas const &blas, KernelSetup const &setup)
      : Kernel(setup),
        attrs_(attrs),
        blas_(blas),
        modes_{setup.inputs[0].gradient, setup.inputs[1].gradient},
        scratch_(needs.forward_workspace, Blas::workspace_for(operand_bytes(setup))) {
    needs.backward_workspace = needs.forward_workspace;
    needs.backward_reads_input = {modes_[1].has_value(), modes_[0].has_value()};
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    multiply(context, forward_product(attrs_, tensors.inputs, tensors.outputs[0]));
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    for (size_t side = 0; side < modes_.size(); ++side) {
      if (modes_[side]) {
        multiply(context,
                 gradient_product(attrs_, side, tensors.forward.inputs, tensors.output_gradients[0],
                                  tensors.input_gradients[side], *modes_[side]));
      }
    }
  }

private:
  /// One call for each evenly spaced run of results, and each of their terms.
  void multiply(CallContext const &context, Product const &product) const {
    Product::Loops const loops = product.loops();
    StridedLoop::Offsets const &step = loops.results.inner_strides();
    ConstTensorView const &result = product.result.view;
    loops.results.for_runs(
        0, loops.results.size(), [&](StridedLoop::Offsets const &at, int64_t batch) {
          bool adds = product.adds;
          auto const add_terms = [&](StridedLoop::Offsets const &term, int64_t stacked) {
            blas_.multiply(context.stream,
                           {product.left.rows(),
                            product.right.columns(),
                            product.left.columns() * stacked,
                            operand_of(product.left, at[0] + term[0], step[0]),
                            operand_of(product.right, at[1] + term[1], step[1]),
                            {advanced(const_cast<void *>(result.data), at[2], result.dtype()),
                             result.dims().back(), step[2]},
                            product.left.view.dtype(),
                            result.dtype(),
                            std::exchange(adds, true),
                            batch},
                           scratch_.all_in(context));
          };
          if (stacks_terms(product, loops.terms)) {
            loops.terms.for_runs(0, loops.terms.size(), add_terms);
          } else {
            loops.terms.for_each(0, loops.terms.size(),
                                 [&](auto const &term) { add_terms(term, 1); });
          }
        });
  }

  BatchMatmulAttrs attrs_;
  Blas const &blas_;
  std::array<std::optional<GradientMode>, 2> modes_;
  Scratch<> scratch_;
};

} // namespace

KernelPtr make_kernel(BatchMatmulAttrs const &attrs, Gpu const &gpu, KernelSetup &setup) {
  multiply_in(setup.inputs[0].shape.dtype, setup);
  return std::make_unique<BatchMatmul>(attrs, gpu.blas(), setup);
}

} // namespace plait::cuda
