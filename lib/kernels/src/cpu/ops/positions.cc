#include <numeric>

#include "cpu/copy.h"
#include "cpu/ops.h"

namespace plait::cpu {
namespace {

class Positions final : public Kernel {
public:
  Positions(Threads threads, KernelSetup const &setup)
      : Kernel(setup),
        threads_(threads),
        overwrites_(setup.inputs[0].gradient == GradientMode::overwrite) {}

  void forward(CallContext const &, ForwardTensors const &tensors) const override {
    std::span<int64_t> const positions = tensors.outputs[0].elements<int64_t>();
    std::iota(positions.begin(), positions.end(), int64_t{0});
  }

  void backward(CallContext const &, BackwardTensors const &tensors) const override {
    if (overwrites_) {
      fill(threads_, tensors.input_gradients[0], 0);
    }
  }

private:
  Threads threads_;
  bool overwrites_;
};

} // namespace

KernelPtr make_kernel(PositionsAttrs const &, Threads threads, KernelSetup &setup) {
  return std::make_unique<Positions>(threads, setup);
}

} // namespace plait::cpu
