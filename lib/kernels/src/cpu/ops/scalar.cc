#include "cpu/ops.h"

#define PLAIT_SIMD_FILE "cpu/ops/scalar.cc"
#include "cpu/simd/targets.h"

#include "cpu/simd/elementwise-inl.h"
#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

/// x * factor + offset
struct Affine {
  float factor;
  float offset;

  static constexpr bool reads_output = true;
  HWY_INLINE Vec value(Vec x) const { return hn::MulAdd(x, splat(factor), splat(offset)); }
  HWY_INLINE Vec gradient(Vec, Vec dy) const { return dy * splat(factor); }
};

struct DivideBy {
  float divisor;

  static constexpr bool reads_output = true;
  HWY_INLINE Vec value(Vec x) const { return x / splat(divisor); }
  HWY_INLINE Vec gradient(Vec, Vec dy) const { return dy / splat(divisor); }
};

struct DivideInto {
  float dividend;

  static constexpr bool reads_output = false;
  HWY_INLINE Vec value(Vec x) const { return splat(dividend) / x; }
  HWY_INLINE Vec gradient(Vec x, Vec dy) const { return hn::Neg(dy) * (splat(dividend) / x / x); }
};

struct Power {
  float exponent;

  static constexpr bool reads_output = false;
  HWY_INLINE Vec value(Vec x) const { return raise(x, exponent); }
  HWY_INLINE Vec gradient(Vec x, Vec dy) const {
    return exponent == 0 ? zero() : dy * (splat(exponent) * raise(x, exponent - 1));
  }

private:
  /// The usual exponents have exact and much faster forms.
  HWY_INLINE static Vec raise(Vec x, float power) {
    if (power == 1 || power == 2 || power == 3) {
      return power == 1 ? x : power == 2 ? x * x : x * x * x;
    }
    if (power == 0.5F || power == -0.5F) {
      return power > 0 ? hn::Sqrt(x) : splat(1) / hn::Sqrt(x);
    }
    return power == -1 ? splat(1) / x : pow(x, splat(power));
  }
};

struct Elu {
  float alpha;

  static constexpr bool reads_output = false;
  HWY_INLINE Vec value(Vec x) const {
    return select(x > zero(), x, splat(alpha) * exp_minus_one(x));
  }
  HWY_INLINE Vec gradient(Vec x, Vec dy) const {
    return select(x > zero(), dy, dy * splat(alpha) * exp(x));
  }
};

struct LeakyRelu {
  float slope;

  static constexpr bool reads_output = false;
  HWY_INLINE Vec value(Vec x) const { return gradient(x, x); }
  HWY_INLINE Vec gradient(Vec x, Vec dy) const { return select(x > zero(), dy, dy * splat(slope)); }
};

/// As in relu and in PyTorch 2.16, no gradient passes at a bound. An absent one is infinite.
struct Clamp {
  float low;
  float high;

  static constexpr bool reads_output = false;
  HWY_INLINE Vec value(Vec x) const { return minimum(maximum(x, splat(low)), splat(high)); }
  HWY_INLINE Vec gradient(Vec x, Vec dy) const {
    Mask const above = low == -infinity ? x >= splat(low) : x > splat(low);
    Mask const below = high == infinity ? x <= splat(high) : x < splat(high);
    return hn::IfThenElseZero(hn::And(above, below), dy);
  }
};

KernelPtr make_scalar(ScalarAttrs const &attrs, Threads threads, KernelSetup &setup) {
  auto const other = static_cast<float>(attrs.other);
  switch (attrs.op) {
    case ScalarOp::sub: return make_elementwise(Affine{1, -other}, threads, setup);
    case ScalarOp::rsub: return make_elementwise(Affine{-1, other}, threads, setup);
    // Adding -0 changes no value, not even the sign of a zero.
    case ScalarOp::mul: return make_elementwise(Affine{other, -0.0F}, threads, setup);
    case ScalarOp::div: return make_elementwise(DivideBy{other}, threads, setup);
    case ScalarOp::rdiv: return make_elementwise(DivideInto{other}, threads, setup);
    case ScalarOp::pow: return make_elementwise(Power{other}, threads, setup);
    case ScalarOp::add: break;
  }
  return make_elementwise(Affine{1, other}, threads, setup);
}

KernelPtr make_elu(EluAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return make_elementwise(Elu{static_cast<float>(attrs.alpha)}, threads, setup);
}

KernelPtr make_leaky_relu(LeakyReluAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return make_elementwise(LeakyRelu{static_cast<float>(attrs.negative_slope)}, threads, setup);
}

KernelPtr make_clamp(ClampAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return make_elementwise(Clamp{static_cast<float>(attrs.min.value_or(-infinity)),
                                static_cast<float>(attrs.max.value_or(infinity))},
                          threads, setup);
}

} // namespace
} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(make_scalar);

KernelPtr make_kernel(ScalarAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make_scalar)(attrs, threads, setup);
}

HWY_EXPORT(make_elu);

KernelPtr make_kernel(EluAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make_elu)(attrs, threads, setup);
}

HWY_EXPORT(make_leaky_relu);

KernelPtr make_kernel(LeakyReluAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make_leaky_relu)(attrs, threads, setup);
}

HWY_EXPORT(make_clamp);

KernelPtr make_kernel(ClampAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make_clamp)(attrs, threads, setup);
}

} // namespace plait::cpu
#endif
