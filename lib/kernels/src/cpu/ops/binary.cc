#include "cpu/ops.h"
#include "cpu/sum_to.h"

#define PLAIT_SIMD_FILE "cpu/ops/binary.cc"
#include "cpu/simd/targets.h"

#include "cpu/simd/broadcast-inl.h"
#include "cpu/simd/elementwise-inl.h"
#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

// A binary function has `value(a, b)`, and either constant `slopes` or `gradient(side, a, b, dy)`,
// where side 0 is the gradient of a.

struct Add {
  static constexpr std::array slopes{1.0F, 1.0F};
  HWY_INLINE static Vec value(Vec a, Vec b) { return a + b; }
};

struct Sub {
  static constexpr std::array slopes{1.0F, -1.0F};
  HWY_INLINE static Vec value(Vec a, Vec b) { return a - b; }
};

struct Mul {
  HWY_INLINE static Vec value(Vec a, Vec b) { return a * b; }
  HWY_INLINE static Vec gradient(size_t side, Vec a, Vec b, Vec dy) {
    return dy * (side == 0 ? b : a);
  }
};

struct Div {
  HWY_INLINE static Vec value(Vec a, Vec b) { return a / b; }
  HWY_INLINE static Vec gradient(size_t side, Vec a, Vec b, Vec dy) {
    return side == 0 ? dy / b : hn::Neg(dy) * (a / b / b);
  }
};

/// A tie shares the gradient equally.
template <bool larger>
struct Extreme {
  HWY_INLINE static Vec value(Vec a, Vec b) { return larger ? maximum(a, b) : minimum(a, b); }
  HWY_INLINE static Vec gradient(size_t side, Vec a, Vec b, Vec dy) {
    Mask const lost = (side == 0) == larger ? a < b : a > b;
    return hn::IfThenZeroElse(lost, select(a == b, dy * splat(0.5F), dy));
  }
};

struct Scale {
  float factor;
  HWY_INLINE Vec value(Vec x) const { return x * splat(factor); }
};

template <class Function>
class Binary final : public Kernel {
  static constexpr bool is_linear = requires { Function::slopes; };

public:
  Binary(Threads threads, KernelSetup const &setup)
      : Kernel(setup),
        threads_(threads),
        modes_{setup.inputs[0].gradient, setup.inputs[1].gradient} {
    needs.backward_reads_input = {!is_linear, !is_linear};
    int64_t const count = element_count(setup.outputs[0].shape.dims);
    // A variable dimension may shrink to 1, and is then broadcast.
    auto const may_be_summed = [&](OperandSetup const &input) {
      return input.gradient &&
             (input.variable_dims.any() || element_count(input.shape.dims) != count);
    };
    if (std::ranges::any_of(setup.inputs, may_be_summed)) {
      sum_to_ = {needs.backward_workspace, threads, count};
      unsummed_ = {needs.backward_workspace, is_linear ? 0 : count};
    }
  }

  void forward(CallContext const &, ForwardTensors const &tensors) const override {
    Target const y = tensors.outputs[0];
    for_broadcast(threads_, tensors.inputs[0], tensors.inputs[1], tensors.outputs[0],
                  [=](auto at, Vec a, Vec b) PLAIT_INLINE { y.store(at, Function::value(a, b)); });
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    for (size_t side = 0; side < modes_.size(); ++side) {
      if (modes_[side]) {
        gradient(context, tensors, side, *modes_[side]);
      }
    }
  }

private:
  void gradient(CallContext const &context, BackwardTensors const &tensors, size_t side,
                GradientMode mode) const {
    ConstTensorView const &dy = tensors.output_gradients[0];
    TensorView const &result = tensors.input_gradients[side];
    bool const is_summed = result.size() != dy.size();
    if constexpr (is_linear) {
      float const slope = Function::slopes[side];
      if (is_summed) {
        sum_to_(context, dy, result, mode, slope);
      } else {
        apply(threads_, Scale{slope}, dy, {result, mode}, dy.size());
      }
    } else {
      TensorView const each{unsummed_.in(context), {dy.dims(), DType::float32}, dy.order};
      Target const to = is_summed ? Target{each} : Target{result, mode};
      for_broadcast(threads_, tensors.forward.inputs[0], tensors.forward.inputs[1], dy,
                    [=, from = Source{dy}](auto at, Vec a, Vec b)
                        PLAIT_INLINE { to.store(at, Function::gradient(side, a, b, from[at])); });
      if (is_summed) {
        sum_to_(context, each, result, mode);
      }
    }
  }

  Threads threads_;
  std::array<std::optional<GradientMode>, 2> modes_;
  SumTo sum_to_;
  Scratch<float> unsummed_;
};

KernelPtr make(BinaryAttrs const &attrs, Threads threads, KernelSetup &setup) {
  switch (attrs.op) {
    case BinaryOp::sub: return std::make_unique<Binary<Sub>>(threads, setup);
    case BinaryOp::mul: return std::make_unique<Binary<Mul>>(threads, setup);
    case BinaryOp::div: return std::make_unique<Binary<Div>>(threads, setup);
    case BinaryOp::maximum: return std::make_unique<Binary<Extreme<true>>>(threads, setup);
    case BinaryOp::minimum: return std::make_unique<Binary<Extreme<false>>>(threads, setup);
    case BinaryOp::add: break;
  }
  return std::make_unique<Binary<Add>>(threads, setup);
}

} // namespace
} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(make);

KernelPtr make_kernel(BinaryAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make)(attrs, threads, setup);
}

} // namespace plait::cpu
#endif
