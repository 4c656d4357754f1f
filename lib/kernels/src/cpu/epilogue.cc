#include "cpu/epilogue.h"

#define PLAIT_SIMD_FILE "cpu/epilogue.cc"
#include "cpu/simd/targets.h"

#include "cpu/simd/activations-inl.h"
#include "cpu/simd/elementwise-inl.h"
#include "cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

template <class Function>
class ActivationEpilogue final : public Epilogue {
  static constexpr bool is_active = !std::is_same_v<Function, Identity>;

public:
  ActivationEpilogue(int64_t columns, Threads threads, KernelSetup const &setup, KernelNeeds &needs)
      : columns_(columns),
        threads_(threads),
        bias_mode_(setup.weights.size() > 1 ? setup.weights[1].gradient : std::nullopt) {
    if (!setup.has_backward()) {
      return;
    }
    sums_ = {needs.backward_workspace, threads, columns};
    if (is_active) {
      gradient_ = {needs.backward_workspace, byte_count(setup.outputs[0].shape)};
      if (Function::reads_output) {
        needs.backward_reads_output[0] = true;
      } else {
        needs.saved = {setup.outputs[0].shape};
      }
    }
  }

  void *product(ForwardTensors const &tensors) const override { return seen(tensors).data; }

  void forward(ForwardTensors const &tensors) const override {
    if constexpr (is_active) {
      apply(threads_, Function{}, seen(tensors), tensors.outputs[0], tensors.outputs[0].size());
    }
  }

  void const *backward(CallContext const &context, BackwardTensors const &tensors) const override {
    ConstTensorView const &output_gradient = tensors.output_gradients[0];
    if (is_active || bias_mode_) {
      Source const dy = output_gradient;
      Source const before = seen(tensors.forward);
      Target const dz{gradient_.in(context), output_gradient.dtype()};
      auto const [sums] = sums_(context, threads_, output_gradient.size() / columns_, columns_,
                                [=, columns = columns_](int64_t row, auto column) PLAIT_INLINE {
                                  auto const at = column + row * columns;
                                  Vec gradient = dy[at];
                                  if (is_active) {
                                    gradient = Function::gradient(before[at], gradient);
                                    dz.store(at, gradient);
                                  }
                                  return std::array{gradient};
                                });
      if (bias_mode_) {
        store_sums(sums, columns_, {tensors.weight_gradients[1], bias_mode_});
      }
    }
    return is_active ? gradient_.in(context) : output_gradient.data;
  }

private:
  /// The saved product if backward needs it; otherwise the activation works in place.
  static TensorView const &seen(ForwardTensors const &tensors) {
    return tensors.saved.empty() ? tensors.outputs[0] : tensors.saved[0];
  }

  int64_t columns_;
  Threads threads_;
  std::optional<GradientMode> bias_mode_;
  ColumnSums<1> sums_;
  Scratch<> gradient_;
};

std::unique_ptr<Epilogue> make(std::optional<Activation> activation, int64_t columns,
                               Threads threads, KernelSetup const &setup, KernelNeeds &needs) {
  auto const with = [&]<class Function>(Function) -> std::unique_ptr<Epilogue> {
    return std::make_unique<ActivationEpilogue<Function>>(columns, threads, setup, needs);
  };
  return activation ? with_function(*activation, with) : with(Identity{});
}

} // namespace
} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(make);

std::unique_ptr<Epilogue> make_epilogue(std::optional<Activation> activation, int64_t columns,
                                        Threads threads, KernelSetup const &setup,
                                        KernelNeeds &needs) {
  return HWY_DYNAMIC_DISPATCH(make)(activation, columns, threads, setup, needs);
}

} // namespace plait::cpu
#endif
