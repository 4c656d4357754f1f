// Included once for each SIMD target.
#if defined(PLAIT_BROADCAST_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_BROADCAST_INL_H
#undef PLAIT_BROADCAST_INL_H
#else
#define PLAIT_BROADCAST_INL_H
#endif

#include "cpu/simd/vector-inl.h"
#include "cpu/sum_to.h"
#include "memory/strided_loop.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

/// A run of an operand that either advances with the output or repeats one value.
class BroadcastRun {
public:
  HWY_INLINE BroadcastRun(Source start, int64_t stride)
      : start_(start), repeats_(stride == 0), held_(repeats_ ? splat(start[0]) : zero()) {}

  template <class At>
  HWY_INLINE Vec operator[](At at) const {
    return repeats_ ? held_ : start_[at];
  }

private:
  Source start_;
  bool repeats_;
  Vec held_;
};

/// Calls `body(at, values...)` for each vector of `output`, with the values of the floating
/// `inputs` that are broadcast to it. All must be in one order.
template <class Body, class... Inputs>
void for_broadcast(Threads threads, ConstTensorView const &output, Body const &body,
                   Inputs const &...inputs) {
  StridedLoop const loop = broadcast_loop(output, inputs...);
  auto const vectors = [&](int64_t first, int64_t count, auto... runs) {
    for_vectors(0, count, [=](auto at) PLAIT_INLINE { body(at + first, runs[at]...); });
  };
  threads.split_elements(loop.size(), [&](Range range) {
    loop.for_runs(range.begin, range.end, [&](StridedLoop::Offsets const &start, int64_t count) {
      [&]<size_t... i>(std::index_sequence<i...>) {
        vectors(start[0], count,
                BroadcastRun{Source{inputs} + start[i + 1], loop.inner_strides()[i + 1]}...);
      }(std::index_sequence_for<Inputs...>{});
    });
  });
}

/// Writes the gradients of inputs that may have been broadcast.
class BroadcastGradients {
public:
  /// `computes` says whether `write` will be used, or only `write_scaled`.
  BroadcastGradients(Threads threads, KernelSetup const &setup, KernelNeeds &needs, bool computes)
      : threads_(threads) {
    int64_t const count = element_count(setup.outputs[0].shape.dims);
    // A variable dimension may shrink to 1, and is then broadcast.
    auto const may_be_summed = [&](OperandSetup const &input) {
      return input.gradient &&
             (input.variable_dims.any() || element_count(input.shape.dims) != count);
    };
    if (std::ranges::any_of(setup.inputs, may_be_summed)) {
      sum_to_ = {needs.backward_workspace, threads, count};
      unsummed_ = {needs.backward_workspace, computes ? count : 0};
    }
  }

  /// The gradient is `factor` times the output's.
  void write_scaled(CallContext const &context, ConstTensorView const &dy, TensorView const &result,
                    GradientMode mode, float factor) const {
    if (result.size() != dy.size()) {
      sum_to_(context, dy, result, mode, factor);
      return;
    }
    Target const to{result, mode};
    for_broadcast(
        threads_, dy, [=](auto at, Vec v) PLAIT_INLINE { to.store(at, v * splat(factor)); }, dy);
  }

  /// At each element of the output, it is `gradient(dy, values of inputs...)`.
  template <class Gradient, class... Inputs>
  void write(CallContext const &context, ConstTensorView const &dy, TensorView const &result,
             GradientMode mode, Gradient const &gradient, Inputs const &...inputs) const {
    bool const is_summed = result.size() != dy.size();
    TensorView const each{unsummed_.in(context), {dy.dims(), DType::float32}, dy.order};
    Target const to = is_summed ? Target{each} : Target{result, mode};
    for_broadcast(
        threads_, dy,
        [=, from = Source{dy}](auto at, auto... values)
            PLAIT_INLINE { to.store(at, gradient(from[at], values...)); },
        inputs...);
    if (is_summed) {
      sum_to_(context, each, result, mode);
    }
  }

private:
  Threads threads_;
  SumTo sum_to_;
  Scratch<float> unsummed_;
};

} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
