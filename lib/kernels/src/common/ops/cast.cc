#include "common/ops.h"

namespace plait::common {
namespace {

class Cast final : public Kernel {
public:
  Cast(Backend const &backend, KernelSetup const &setup)
      : Kernel(setup),
        backend_(backend),
        mode_(setup.inputs[0].gradient.value_or(GradientMode::overwrite)) {}

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    backend_.copy(context.stream, tensors.inputs[0], tensors.outputs[0]);
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    if (is_floating(tensors.forward.outputs[0].dtype())) {
      backend_.copy(context.stream, tensors.output_gradients[0], tensors.input_gradients[0], mode_);
    } else if (mode_ == GradientMode::overwrite) {
      backend_.fill(context.stream, tensors.input_gradients[0], 0);
    }
  }

private:
  Backend const &backend_;
  GradientMode mode_;
};

} // namespace

KernelPtr make_kernel(CastAttrs const &, Backend const &backend, KernelSetup &setup) {
  return std::make_unique<Cast>(backend, setup);
}

} // namespace plait::common
