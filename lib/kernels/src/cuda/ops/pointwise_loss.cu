#include "cuda/copy.h"
#include "cuda/device/activations.cuh"
#include "cuda/device/row_reducer.cuh"
#include "cuda/ops.h"

namespace plait::cuda {
namespace {

struct Losses {
  PointwiseLoss op;
  Source input;
  Source target;

  PLAIT_DEVICE Pack operator()(int64_t, PackAt at) const {
    auto const [xs, ts] = read_both(input, target, at);
    if (op == PointwiseLoss::mse) {
      return (xs - ts) * (xs - ts);
    }
    return each(
        [](float x, float t) { return (1 - t) * x - fminf(x, 0) + log1pf(expf(-fabsf(x))); }, xs,
        ts);
  }

  /// By the input and by the target.
  PLAIT_DEVICE PackPair slopes(PackAt at) const {
    auto const [xs, ts] = read_both(input, target, at);
    if (op == PointwiseLoss::mse) {
      return {(xs - ts) * 2, (ts - xs) * 2};
    }
    return {each([](float x) { return Sigmoid{x}.value; }, xs) - ts, xs * -1};
  }
};

PLAIT_KERNEL store_losses(Losses losses, Target y, int64_t count) {
  for (PackAt const at : own_packs(count)) {
    y.overwrite(at, losses(0, at));
  }
}

PLAIT_KERNEL find_gradients(Losses losses, Source dy, bool is_reduced, float share, Target by_input,
                            Target by_target, int64_t count) {
  for (PackAt const at : own_packs(count)) {
    Pack const scale = is_reduced ? splat(dy[0] * share) : dy[at];
    auto const [input_slope, target_slope] = losses.slopes(at);
    if (by_input) {
      by_input.store(at, input_slope * scale);
    }
    if (by_target) {
      by_target.store(at, target_slope * scale);
    }
  }
}

class Pointwise final : public Kernel {
public:
  Pointwise(PointwiseLossAttrs const &attrs, KernelSetup const &setup)
      : Kernel(setup), attrs_(attrs), modes_(setup.inputs), reducer_(needs.forward_workspace) {
    needs.backward_reads_input = {true, true};
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    Losses const losses{attrs_.op, tensors.inputs[0], tensors.inputs[1]};
    int64_t const count = tensors.inputs[0].size();
    TensorView const &y = tensors.outputs[0];
    if (!attrs_.reduction) {
      launch(store_losses, pack_grid(count), context.stream, losses, Target{y}, count);
    } else if (count == 0) {
      fill(context.stream, y, 0 * share(count)); // The mean of nothing is NaN.
    } else {
      reducer_.reduce<Add>(context, 1, count, losses, y, share(count));
    }
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    std::span<ConstTensorView const> const inputs = tensors.forward.inputs;
    int64_t const count = inputs[0].size();
    launch(find_gradients, pack_grid(count), context.stream,
           Losses{attrs_.op, inputs[0], inputs[1]}, Source{tensors.output_gradients[0]},
           attrs_.reduction.has_value(), static_cast<float>(share(count)),
           modes_.target(tensors.input_gradients, 0), modes_.target(tensors.input_gradients, 1),
           count);
  }

private:
  double share(int64_t count) const {
    return attrs_.reduction == LossReduction::mean ? 1 / static_cast<double>(count) : 1;
  }

  PointwiseLossAttrs attrs_;
  GradientModes modes_;
  RowReducer reducer_;
};

} // namespace

KernelPtr make_kernel(PointwiseLossAttrs const &attrs, Gpu const &, KernelSetup &setup) {
  return std::make_unique<Pointwise>(attrs, setup);
}

} // namespace plait::cuda
