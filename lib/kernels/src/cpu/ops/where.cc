#include "cpu/ops.h"

#define PLAIT_SIMD_FILE "cpu/ops/where.cc"
#include "cpu/simd/targets.h"

#include "cpu/simd/broadcast-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

class Where final : public Kernel {
public:
  Where(Threads threads, KernelSetup &setup)
      : Kernel(setup),
        threads_(threads),
        modes_{setup.inputs[1].gradient, setup.inputs[2].gradient},
        gradients_(threads, setup, needs, true) {
    needs.backward_reads_input[0] = true;
    if (is_floating(setup.outputs[0].shape.dtype)) {
      setup.inputs[0].shape.dtype = DType::float32;
    }
  }

  void forward(CallContext const &, ForwardTensors const &tensors) const override {
    if (!is_floating(tensors.outputs[0].dtype())) {
      choose_integers(tensors);
      return;
    }
    Target const y = tensors.outputs[0];
    for_broadcast(
        threads_, tensors.outputs[0],
        [=](auto at, Vec holds, Vec a, Vec b)
            PLAIT_INLINE { y.store(at, select(holds > zero(), a, b)); },
        tensors.inputs[0], tensors.inputs[1], tensors.inputs[2]);
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    for (size_t side = 0; side < modes_.size(); ++side) {
      if (modes_[side]) {
        gradients_.write(
            context, tensors.output_gradients[0], tensors.input_gradients[1 + side], *modes_[side],
            [chosen = splat(side == 0 ? 1 : 0)](Vec dy, Vec holds)
                PLAIT_INLINE { return hn::IfThenElseZero(holds == chosen, dy); },
            tensors.forward.inputs[0]);
      }
    }
  }

private:
  void choose_integers(ForwardTensors const &tensors) const {
    std::span<ConstTensorView const> const inputs = tensors.inputs;
    StridedLoop const loop = broadcast_loop(tensors.outputs[0], inputs[0], inputs[1], inputs[2]);
    StridedLoop::Offsets const &step = loop.inner_strides();
    auto const *const holds = static_cast<uint8_t const *>(inputs[0].data);
    threads_.split_elements(loop.size(), [&](Range range) {
      loop.for_runs(range.begin, range.end, [&](StridedLoop::Offsets const &at, int64_t count) {
        with_element_type(inputs[1].dtype(), [&]<class T>(T) {
          for (int64_t i = 0; i < count; ++i) {
            size_t const from = holds[at[1] + i * step[1]] != 0 ? 1 : 2;
            static_cast<T *>(tensors.outputs[0].data)[at[0] + i] =
                static_cast<T const *>(inputs[from].data)[at[from + 1] + i * step[from + 1]];
          }
        });
      });
    });
  }

  Threads threads_;
  std::array<std::optional<GradientMode>, 2> modes_;
  BroadcastGradients gradients_;
};

KernelPtr make(WhereAttrs const &, Threads threads, KernelSetup &setup) {
  return std::make_unique<Where>(threads, setup);
}

} // namespace
} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(make);

KernelPtr make_kernel(WhereAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make)(attrs, threads, setup);
}

} // namespace plait::cpu
#endif
