#include "cpu/copy.h"
#include "cpu/ops.h"

namespace plait::cpu {
namespace {

/// A row-major output, read with the input's sizes, is a row-major copy of the input.
class Reshape final : public Kernel {
public:
  Reshape(Threads threads, KernelSetup const &setup)
      : Kernel(setup),
        threads_(threads),
        mode_(setup.inputs[0].gradient.value_or(GradientMode::overwrite)) {}

  void forward(CallContext const &, ForwardTensors const &tensors) const override {
    copy(threads_, tensors.inputs[0], {tensors.outputs[0].data, tensors.inputs[0].shape});
  }

  void backward(CallContext const &, BackwardTensors const &tensors) const override {
    copy(threads_, {tensors.output_gradients[0].data, tensors.forward.inputs[0].shape},
         tensors.input_gradients[0], mode_);
  }

private:
  Threads threads_;
  GradientMode mode_;
};

} // namespace

KernelPtr make_kernel(ReshapeAttrs const &, Threads threads, KernelSetup &setup) {
  return std::make_unique<Reshape>(threads, setup);
}

KernelPtr make_kernel(FlattenAttrs const &, Threads threads, KernelSetup &setup) {
  return std::make_unique<Reshape>(threads, setup);
}

} // namespace plait::cpu
