#include "cpu/copy.h"
#include "cpu/ops.h"
#include "cpu/sum_to.h"

namespace plait::cpu {
namespace {

/// Forward reads the input at the rearranged strides, and backward writes its gradient at them.
template <class Attrs>
class Rearrange final : public Kernel {
  static constexpr bool repeats = std::is_same_v<Attrs, BroadcastAttrs>;

public:
  Rearrange(Attrs attrs, Threads threads, KernelSetup const &setup)
      : Kernel(setup),
        attrs_(std::move(attrs)),
        threads_(threads),
        mode_(setup.inputs[0].gradient.value_or(GradientMode::overwrite)) {
    if (repeats && setup.has_backward()) {
      sum_to_ = {needs.backward_workspace, threads, element_count(setup.outputs[0].shape.dims)};
    }
  }

  void forward(CallContext const &, ForwardTensors const &tensors) const override {
    TensorView const &output = tensors.outputs[0];
    copy(threads_, output.dims(), rearranged(tensors.inputs[0]), strided(output));
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    ConstTensorView const &dy = tensors.output_gradients[0];
    TensorView const &dx = tensors.input_gradients[0];
    if (repeats) {
      sum_to_(context, dy, dx, mode_);
      return;
    }
    if (mode_ == GradientMode::overwrite && dy.size() < dx.size()) {
      fill(threads_, dx, 0);
    }
    copy(threads_, dy.dims(), strided(dy), rearranged(dx), mode_);
  }

private:
  template <class Void>
  Strided<Void> rearranged(BasicTensorView<Void> const &view) const {
    Rearrangement const moved = rearrange(attrs_, view.dims(), strides_of(view.dims(), view.order));
    return {advanced(view.data, moved.offset, view.dtype()), view.dtype(), moved.strides};
  }

  Attrs attrs_;
  Threads threads_;
  GradientMode mode_;
  SumTo sum_to_;
};

} // namespace

KernelPtr make_kernel(SliceAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return std::make_unique<Rearrange<SliceAttrs>>(attrs, threads, setup);
}

KernelPtr make_kernel(TransposeAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return std::make_unique<Rearrange<TransposeAttrs>>(attrs, threads, setup);
}

KernelPtr make_kernel(PermuteAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return std::make_unique<Rearrange<PermuteAttrs>>(attrs, threads, setup);
}

KernelPtr make_kernel(ReverseAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return std::make_unique<Rearrange<ReverseAttrs>>(attrs, threads, setup);
}

KernelPtr make_kernel(BroadcastAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return std::make_unique<Rearrange<BroadcastAttrs>>(attrs, threads, setup);
}

} // namespace plait::cpu
