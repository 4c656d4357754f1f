#include "cpu/copy.h"
#include "cpu/onednn/formats.h"
#include "cpu/onednn/gemm.h"
#include "cpu/ops.h"
#include "dispatch/setup.h"
#include "memory/scratch.h"
#include "memory/strided_loop.h"

namespace plait::cpu {
namespace {

/// The matrices of a row-major tensor, or their transposes.
struct Matrices {
  ConstTensorView view;
  bool is_transposed = false;

  Matrices transposed() const { return {view, !is_transposed}; }
  int64_t rows() const { return view.dims()[view.shape.rank() - (is_transposed ? 1 : 2)]; }
  int64_t columns() const { return transposed().rows(); }
  Dims batch() const { return view.dims().slice(0, view.shape.rank() - 2); }

  MatrixStrides strides() const {
    MatrixStrides const stored = MatrixStrides::row_major(view.dims().back());
    return is_transposed ? stored.transposed() : stored;
  }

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

  /// The same with the result as it is stored.
  Product upright() const {
    return result.is_transposed
               ? Product{right.transposed(), left.transposed(), result.transposed(), adds}
               : *this;
  }

  GemmProblem problem(bool adding) const {
    return {
        left.rows(),      right.columns(),   left.columns(),      left.strides(), right.strides(),
        result.columns(), left.view.dtype(), result.view.dtype(), false,          adding};
  }
};

/// With a matrix or more for each thread, threads take whole matrices; otherwise they share each.
class BatchedGemm {
public:
  BatchedGemm(Threads threads, Product const &largest, size_t &workspace)
      : across_(element_count(largest.result.batch()) >= threads.count() ? threads : Threads{1}),
        gemm_(across_.count() > 1 ? Threads{1} : threads, largest.problem(largest.adds), true),
        share_(static_cast<int64_t>(aligned_size(static_cast<size_t>(gemm_.scratch_bytes())))),
        scratch_(workspace, share_ * across_.count()) {}

  void operator()(CallContext const &context, Product const &product) const {
    Dims kept = broadcast_dims(product.left.batch(), product.right.batch());
    int const rank = kept.rank();
    std::array const strides{product.left.batch_strides(rank), product.right.batch_strides(rank),
                             product.result.batch_strides(rank)};
    Dims summed = Dims::filled(rank, 1);
    for (int dim = 0; dim < rank; ++dim) {
      if (strides[2][dim] == 0) {
        std::swap(kept[dim], summed[dim]);
      }
    }
    StridedLoop const results{kept, {}, {strides[0], strides[1], strides[2]}};
    StridedLoop const terms{summed, {}, {strides[0], strides[1]}};
    GemmProblem const first = product.problem(product.adds);
    GemmProblem const later = product.problem(product.adds || terms.size() > 1);
    if (first.m == 0 || first.n == 0) {
      return;
    }
    gemm_.prepare(first);
    gemm_.prepare(later);

    across_.split(results.size(), first.m * first.n * (first.k + 1), [&](Range range) {
      std::byte *const scratch = scratch_.in(context) + range.part * share_;
      results.for_each(range.begin, range.end, [&](StridedLoop::Offsets const &at) {
        void *const c = advanced(const_cast<void *>(product.result.view.data), at[2], first.output);
        GemmProblem const *problem = &first;
        terms.for_each(0, terms.size(), [&](StridedLoop::Offsets const &term) {
          gemm_(*std::exchange(problem, &later),
                {advanced(product.left.view.data, at[0] + term[0], first.input),
                 advanced(product.right.view.data, at[1] + term[1], first.input), c},
                scratch);
        });
      });
    });
  }

private:
  Threads across_;
  Gemm gemm_;
  int64_t share_;
  Scratch<> scratch_;
};

class BatchMatmul final : public Kernel {
public:
  BatchMatmul(BatchMatmulAttrs const &attrs, Threads threads, KernelSetup const &setup)
      : Kernel(setup), attrs_(attrs), modes_{setup.inputs[0].gradient, setup.inputs[1].gradient} {
    std::array const inputs{ConstTensorView{.shape = setup.inputs[0].shape},
                            ConstTensorView{.shape = setup.inputs[1].shape}};
    ConstTensorView const output{.shape = setup.outputs[0].shape};
    forward_.emplace(threads, forward_product(inputs, output), needs.forward_workspace);
    for (size_t side = 0; side < modes_.size(); ++side) {
      if (modes_[side]) {
        ConstTensorView const gradient{
            .shape = {inputs[side].dims(), gradient_dtype(setup.inputs[side])}};
        backward_[side].emplace(threads, gradient_product(side, inputs, output, gradient),
                                needs.backward_workspace);
        needs.backward_reads_input[1 - side] = true;
      }
    }
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    forward_.value()(context, forward_product(tensors.inputs, tensors.outputs[0]));
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    for (size_t side = 0; side < modes_.size(); ++side) {
      if (backward_[side]) {
        (*backward_[side])(context, gradient_product(side, tensors.forward.inputs,
                                                     tensors.output_gradients[0],
                                                     tensors.input_gradients[side]));
      }
    }
  }

private:
  Product forward_product(std::span<ConstTensorView const> inputs,
                          ConstTensorView const &output) const {
    return {{inputs[0], attrs_.transpose_input}, {inputs[1], attrs_.transpose_other}, {output}};
  }

  /// For C = A B: dA = dC B^T and dB = A^T dC.
  Product gradient_product(size_t side, std::span<ConstTensorView const> inputs,
                           ConstTensorView const &dy, ConstTensorView const &gradient) const {
    auto const [a, b, dc, unused] = forward_product(inputs, dy);
    bool const adds = modes_[side] == GradientMode::accumulate;
    return (side == 0 ? Product{dc, b.transposed(), {gradient, a.is_transposed}, adds}
                      : Product{a.transposed(), dc, {gradient, b.is_transposed}, adds})
        .upright();
  }

  BatchMatmulAttrs attrs_;
  std::array<std::optional<GradientMode>, 2> modes_;
  std::optional<BatchedGemm> forward_;
  std::array<std::optional<BatchedGemm>, 2> backward_;
};

} // namespace

KernelPtr make_kernel(BatchMatmulAttrs const &attrs, Threads threads, KernelSetup &setup) {
  DType const dtype = product_dtype(setup.inputs[0].shape.dtype);
  compute_in(dtype, setup.outputs[0]);
  int64_t const products = element_count(Matrices{{.shape = setup.outputs[0].shape}}.batch());
  for (OperandSetup &input : setup.inputs) {
    compute_in(dtype, input);
    if (element_count(Matrices{{.shape = input.shape}}.batch()) != products) {
      sum_gradient_in_float32(input);
    }
  }
  return std::make_unique<BatchMatmul>(attrs, threads, setup);
}

} // namespace plait::cpu
