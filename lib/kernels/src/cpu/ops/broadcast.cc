#include "cpu/copy.h"
#include "cpu/ops.h"
#include "cpu/sum_to.h"

namespace plait::cpu {
namespace {

class Broadcast final : public Kernel {
public:
  Broadcast(Threads threads, KernelSetup const &setup)
      : Kernel(setup), threads_(threads), mode_(setup.inputs[0].gradient) {
    if (mode_) {
      sum_to_ = {needs.backward_workspace, threads, element_count(setup.outputs[0].shape.dims)};
    }
  }

  void forward(CallContext const &, ForwardTensors const &tensors) const override {
    TensorView const &y = tensors.outputs[0];
    copy(threads_, y.dims(), repeated(tensors.inputs[0], y.shape.rank()), strided(y));
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    sum_to_(context, tensors.output_gradients[0], tensors.input_gradients[0], *mode_);
  }

private:
  Threads threads_;
  std::optional<GradientMode> mode_;
  SumTo sum_to_;
};

} // namespace

KernelPtr make_kernel(BroadcastAttrs const &, Threads threads, KernelSetup &setup) {
  return std::make_unique<Broadcast>(threads, setup);
}

} // namespace plait::cpu
