#include "cuda/copy.h"
#include "cuda/device/dropout_mask.cuh"
#include "cuda/device/floats.cuh"
#include "cuda/device/loops.cuh"
#include "cuda/ops.h"

namespace plait::cuda {
namespace {

PLAIT_KERNEL drop(DropoutMask mask, int64_t sample_size, Source x, Target y, int64_t count) {
  int64_t const origin = mask.first_sample() * sample_size;
  for (PackAt const at : own_packs(count)) {
    // The random numbers are made while the read is in flight.
    PackBits const bits = x.fetch(at);
    Pack const factors = mask.factors(origin + at.index);
    y.store(at, x.decode(bits) * factors);
  }
}

class Dropout final : public Kernel {
public:
  Dropout(DropoutAttrs const &attrs, KernelSetup const &setup)
      : Kernel(setup),
        p_(setup.mode == Mode::training ? attrs.p : 0),
        source_(name_key(setup.name)),
        mode_(setup.inputs[0].gradient.value_or(GradientMode::overwrite)) {}

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    mask(context, tensors.inputs[0], tensors.outputs[0], GradientMode::overwrite);
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    mask(context, tensors.output_gradients[0], tensors.input_gradients[0], mode_);
  }

private:
  void mask(CallContext const &context, ConstTensorView const &from, TensorView const &to,
            GradientMode mode) const {
    if (p_ == 0) {
      copy(context.stream, from, to, mode);
      return;
    }
    int64_t const samples = from.shape.rank() > 0 ? from.dims()[0] : 1;
    launch(drop, pack_grid(from.size()), context.stream, DropoutMask{p_, source_, context.values},
           from.size() / samples, Source{from}, Target{to, mode}, from.size());
  }

  double p_;
  uint64_t source_;
  GradientMode mode_;
};

} // namespace

KernelPtr make_kernel(DropoutAttrs const &attrs, Gpu const &, KernelSetup &setup) {
  return std::make_unique<Dropout>(attrs, setup);
}

} // namespace plait::cuda
