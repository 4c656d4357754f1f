#include "cuda/device/floats.cuh"
#include "cuda/device/softmax.cuh"
#include "cuda/ops.h"

namespace plait::cuda {
namespace {

PLAIT_KERNEL softmax_rows(bool is_log, Source x, Target y, int64_t rows, int64_t width) {
  for (int64_t const row : team_rows(rows)) {
    SoftmaxSum const total =
        SoftmaxSum::of_team(row * width, width, [&](PackAt at) { return x[at]; });
    LogSumExp const log_total = LogSumExp::of(total);
    for (PackAt const at : team_packs(row * width, width)) {
      Pack const logits = x[at];
      y.overwrite(at, is_log ? log_total.log_softmax(logits)
                             : exp(logits - total.max) * (1 / total.sum));
    }
  }
}

PLAIT_KERNEL softmax_gradient(bool is_log, Source y, Source dy, Target dx, int64_t rows,
                              int64_t width) {
  for (int64_t const row : team_rows(rows)) {
    float const total = team_sum(row * width, width, [&](PackAt at) {
      auto const [output, gradient] = read_both(y, dy, at);
      return is_log ? gradient : gradient * output;
    });
    for (PackAt const at : team_packs(row * width, width)) {
      auto const [output, gradient] = read_both(y, dy, at);
      dx.store(at, is_log ? gradient - exp(output) * total : output * (gradient - total));
    }
  }
}

class Softmax final : public Kernel {
public:
  Softmax(SoftmaxAttrs const &attrs, KernelSetup &setup)
      : Kernel(setup),
        is_log_(attrs.op == SoftmaxOp::log_softmax),
        dim_(resolve_dim(attrs.dim, setup.inputs[0].shape.rank())),
        mode_(setup.inputs[0].gradient) {
    setup.inputs[0].order = DimOrder::with_innermost(dim_, setup.inputs[0].shape.rank());
    setup.outputs[0].order = setup.inputs[0].order;
    needs.backward_reads_output[0] = true;
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    ConstTensorView const &x = tensors.inputs[0];
    int64_t const width = x.dims()[dim_];
    int64_t const rows = x.size() / width;
    launch(softmax_rows, team_grid(rows, width), context.stream, is_log_, Source{x},
           Target{tensors.outputs[0]}, rows, width);
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    TensorView const &y = tensors.forward.outputs[0];
    int64_t const width = y.dims()[dim_];
    int64_t const rows = y.size() / width;
    launch(softmax_gradient, team_grid(rows, width), context.stream, is_log_, Source{y},
           Source{tensors.output_gradients[0]}, Target{tensors.input_gradients[0], mode_}, rows,
           width);
  }

private:
  bool is_log_;
  int dim_;
  std::optional<GradientMode> mode_;
};

} // namespace

KernelPtr make_kernel(SoftmaxAttrs const &attrs, Gpu const &, KernelSetup &setup) {
  return std::make_unique<Softmax>(attrs, setup);
}

} // namespace plait::cuda
