#include "cpu/ops.h"

#define PLAIT_SIMD_FILE "cpu/ops/pointwise_loss.cc"
#include "cpu/simd/targets.h"

#include "cpu/simd/math-inl.h"
#include "cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

struct SquaredError {
  HWY_INLINE static Vec value(Vec x, Vec t) { return (x - t) * (x - t); }
  HWY_INLINE static Vec by_input(Vec x, Vec t) { return splat(2) * (x - t); }
  HWY_INLINE static Vec by_target(Vec x, Vec t) { return splat(2) * (t - x); }
};

struct BinaryCrossEntropy {
  HWY_INLINE static Vec value(Vec x, Vec t) {
    return (splat(1) - t) * x - minimum(x, zero()) + log_one_plus(exp(hn::Neg(hn::Abs(x))));
  }
  HWY_INLINE static Vec by_input(Vec x, Vec t) { return sigmoid(x) - t; }
  HWY_INLINE static Vec by_target(Vec x, Vec) { return hn::Neg(x); }
};

template <class Loss>
class Pointwise final : public Kernel {
public:
  Pointwise(std::optional<LossReduction> reduction, Threads threads, KernelSetup const &setup)
      : Kernel(setup),
        reduction_(reduction),
        threads_(threads),
        modes_{setup.inputs[0].gradient, setup.inputs[1].gradient},
        total_(needs.forward_workspace, threads) {
    needs.backward_reads_input = {true, true};
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    int64_t const count = tensors.inputs[0].size();
    Source const x = tensors.inputs[0];
    Source const t = tensors.inputs[1];
    Target const y = tensors.outputs[0];
    bool const keeps_each = !reduction_;
    double const total = total_(context, threads_, count, 1, [&](Range range) {
      return sum_vectors(range.begin, range.end, [=](auto at) PLAIT_INLINE {
        Vec const loss = Loss::value(x[at], t[at]);
        if (keeps_each) {
          y.store(at, loss);
        }
        return loss;
      });
    });
    if (reduction_) {
      y.store(0, static_cast<float>(total / denominator(count)));
    }
  }

  void backward(CallContext const &, BackwardTensors const &tensors) const override {
    int64_t const count = tensors.forward.inputs[0].size();
    Source const x = tensors.forward.inputs[0];
    Source const t = tensors.forward.inputs[1];
    Source const dy = tensors.output_gradients[0];
    Target const dx{tensors.input_gradients[0], modes_[0]};
    Target const dt{tensors.input_gradients[1], modes_[1]};
    auto const shared = static_cast<float>(dy[0] / denominator(count));
    threads_.split_elements(count, [&](Range range) {
      for_vectors(range.begin, range.end, [&](auto at) PLAIT_INLINE {
        Vec const scale = reduction_ ? splat(shared) : dy[at];
        if (modes_[0]) {
          dx.store(at, Loss::by_input(x[at], t[at]) * scale);
        }
        if (modes_[1]) {
          dt.store(at, Loss::by_target(x[at], t[at]) * scale);
        }
      });
    });
  }

private:
  double denominator(int64_t count) const {
    return reduction_ == LossReduction::mean ? static_cast<double>(count) : 1;
  }

  std::optional<LossReduction> reduction_;
  Threads threads_;
  std::array<std::optional<GradientMode>, 2> modes_;
  SharedSum total_;
};

KernelPtr make(PointwiseLossAttrs const &attrs, Threads threads, KernelSetup &setup) {
  switch (attrs.op) {
    case PointwiseLoss::binary_cross_entropy:
      return std::make_unique<Pointwise<BinaryCrossEntropy>>(attrs.reduction, threads, setup);
    case PointwiseLoss::mse: break;
  }
  return std::make_unique<Pointwise<SquaredError>>(attrs.reduction, threads, setup);
}

} // namespace
} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(make);

KernelPtr make_kernel(PointwiseLossAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make)(attrs, threads, setup);
}

} // namespace plait::cpu
#endif
