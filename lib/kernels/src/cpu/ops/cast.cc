#include "cpu/copy.h"
#include "cpu/ops.h"

namespace plait::cpu {
namespace {

class Cast final : public Kernel {
public:
  Cast(Threads threads, KernelSetup const &setup)
      : Kernel(setup),
        threads_(threads),
        mode_(setup.inputs[0].gradient.value_or(GradientMode::overwrite)) {}

  void forward(CallContext const &, ForwardTensors const &tensors) const override {
    copy(threads_, tensors.inputs[0], tensors.outputs[0]);
  }

  void backward(CallContext const &, BackwardTensors const &tensors) const override {
    if (is_floating(tensors.forward.outputs[0].dtype())) {
      copy(threads_, tensors.output_gradients[0], tensors.input_gradients[0], mode_);
    } else if (mode_ == GradientMode::overwrite) {
      fill(threads_, tensors.input_gradients[0], 0);
    }
  }

private:
  Threads threads_;
  GradientMode mode_;
};

} // namespace

KernelPtr make_kernel(CastAttrs const &, Threads threads, KernelSetup &setup) {
  return std::make_unique<Cast>(threads, setup);
}

} // namespace plait::cpu
