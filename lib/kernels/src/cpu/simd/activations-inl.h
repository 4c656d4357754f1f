// Included once for each SIMD target.
#if defined(PLAIT_ACTIVATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_ACTIVATIONS_INL_H
#undef PLAIT_ACTIVATIONS_INL_H
#else
#define PLAIT_ACTIVATIONS_INL_H
#endif

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// An element-wise function is a struct with `value(x)` and `gradient(seen, dy)`. What backward has
// `seen` is the input, or the output if `reads_output`.

struct Identity {
  static constexpr bool reads_output = false;
  HWY_INLINE static Vec value(Vec x) { return x; }
  HWY_INLINE static Vec gradient(Vec, Vec dy) { return dy; }
};

struct Relu {
  static constexpr bool reads_output = true;
  HWY_INLINE static Vec value(Vec x) { return hn::IfThenZeroElse(x < zero(), x); }
  HWY_INLINE static Vec gradient(Vec y, Vec dy) { return hn::IfThenZeroElse(y <= zero(), dy); }
};

struct Sigmoid {
  static constexpr bool reads_output = true;
  HWY_INLINE static Vec value(Vec x) { return sigmoid(x); }
  HWY_INLINE static Vec gradient(Vec y, Vec dy) { return dy * (splat(1) - y) * y; }
};

struct Tanh {
  static constexpr bool reads_output = true;
  HWY_INLINE static Vec value(Vec x) { return tanh(x); }
  HWY_INLINE static Vec gradient(Vec y, Vec dy) { return dy * hn::NegMulAdd(y, y, splat(1)); }
};

struct Gelu {
  static constexpr bool reads_output = false;
  HWY_INLINE static Vec value(Vec x) { return x * cdf(x, bell(x)); }
  HWY_INLINE static Vec gradient(Vec x, Vec dy) {
    constexpr float peak = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
    Vec const height = bell(x);
    return dy * hn::MulAdd(x, height * splat(peak), cdf(x, height));
  }

private:
  HWY_INLINE static Vec bell(Vec x) { return exp(x * x * splat(-0.5F)); }
  HWY_INLINE static Vec cdf(Vec x, Vec height) {
    Vec const tail =
        splat(0.5F) * height * scaled_erfc(hn::Abs(x) * splat(1 / std::numbers::sqrt2_v<float>));
    return select(x < zero(), tail, splat(1) - tail);
  }
};

/// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
struct GeluTanh {
  static constexpr bool reads_output = false;
  HWY_INLINE static Vec value(Vec x) { return x * sigmoid(argument(x)); }
  HWY_INLINE static Vec gradient(Vec x, Vec dy) {
    Vec s;
    Vec rest;
    sigmoid_and_rest(argument(x), s, rest);
    // This is 0 long before x * x overflows, so it is multiplied by one x at a time.
    Vec const bump = x * s * rest;
    return dy * hn::MulAdd(bump * x * splat(3 * cubic), x, hn::MulAdd(bump, splat(linear), s));
  }

private:
  static constexpr float linear = 1.5957691216F; // 2 sqrt(2 / pi)
  static constexpr float cubic = linear * 0.044715F;
  HWY_INLINE static Vec argument(Vec x) { return x * polynomial(x * x, linear, cubic); }
};

struct Silu {
  static constexpr bool reads_output = false;
  HWY_INLINE static Vec value(Vec x) { return x * sigmoid(x); }
  HWY_INLINE static Vec gradient(Vec x, Vec dy) {
    Vec s;
    Vec rest;
    sigmoid_and_rest(x, s, rest);
    return dy * s * hn::MulAdd(x, rest, splat(1));
  }
};

/// Calls `body` with the activation's struct.
template <class Body>
HWY_INLINE decltype(auto) with_function(Activation activation, Body const &body) {
  switch (activation) {
    case Activation::sigmoid: return body(Sigmoid{});
    case Activation::tanh: return body(Tanh{});
    case Activation::gelu: return body(Gelu{});
    case Activation::gelu_tanh: return body(GeluTanh{});
    case Activation::silu: return body(Silu{});
    case Activation::relu: break;
  }
  return body(Relu{});
}

/// The gradient of any function, for a caller that has its input.
template <class Function>
HWY_INLINE Vec gradient_at(Function const &function, Vec x, Vec dy) {
  return function.gradient(Function::reads_output ? function.value(x) : x, dy);
}

/// An activation chosen at run time, for loops that are not worth compiling once for each.
struct AnyActivation {
  Activation activation;

  static constexpr bool reads_output = false;
  HWY_NOINLINE Vec value(Vec x) const {
    return with_function(activation, [&](auto function) { return function.value(x); });
  }
  HWY_NOINLINE Vec gradient(Vec x, Vec dy) const {
    return with_function(activation, [&](auto function) { return gradient_at(function, x, dy); });
  }
};

} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
