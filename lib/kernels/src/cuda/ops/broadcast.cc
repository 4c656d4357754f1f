#include "cuda/copy.h"
#include "cuda/ops.h"
#include "cuda/sum_to.h"

namespace plait::cuda {
namespace {

class Broadcast final : public Kernel {
public:
  explicit Broadcast(KernelSetup const &setup) : Kernel(setup), mode_(setup.inputs[0].gradient) {
    if (mode_) {
      sum_to_ = {needs.backward_workspace, element_count(setup.outputs[0].shape.dims)};
    }
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    TensorView const &y = tensors.outputs[0];
    copy(context.stream, y.dims(), repeated(tensors.inputs[0], y.shape.rank()), strided(y));
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    sum_to_(context, tensors.output_gradients[0], tensors.input_gradients[0], *mode_);
  }

private:
  std::optional<GradientMode> mode_;
  SumTo sum_to_;
};

} // namespace

KernelPtr make_kernel(BroadcastAttrs const &, Gpu const &, KernelSetup &setup) {
  return std::make_unique<Broadcast>(setup);
}

} // namespace plait::cuda
