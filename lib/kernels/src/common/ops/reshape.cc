#include "common/ops.h"

namespace plait::common {
namespace {

/// A row-major output, read with the input's sizes, is a row-major copy of the input.
class Reshape final : public Kernel {
public:
  Reshape(Backend const &backend, KernelSetup const &setup)
      : Kernel(setup),
        backend_(backend),
        mode_(setup.inputs[0].gradient.value_or(GradientMode::overwrite)) {}

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    backend_.copy(context.stream, tensors.inputs[0],
                  {tensors.outputs[0].data, tensors.inputs[0].shape});
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    backend_.copy(context.stream,
                  {tensors.output_gradients[0].data, tensors.forward.inputs[0].shape},
                  tensors.input_gradients[0], mode_);
  }

private:
  Backend const &backend_;
  GradientMode mode_;
};

} // namespace

KernelPtr make_kernel(ReshapeAttrs const &, Backend const &backend, KernelSetup &setup) {
  return std::make_unique<Reshape>(backend, setup);
}

KernelPtr make_kernel(FlattenAttrs const &, Backend const &backend, KernelSetup &setup) {
  return std::make_unique<Reshape>(backend, setup);
}

} // namespace plait::common
