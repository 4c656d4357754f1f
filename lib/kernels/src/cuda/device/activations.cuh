#pragma once

#include <numbers>

#include "cuda/device/pack.cuh"
#include "plait/op-attrs/ops/activation.h"

namespace plait::cuda {

/// sigmoid(x), and 1 minus that without cancellation.
struct Sigmoid {
  float value;
  float rest;

  PLAIT_DEVICE explicit Sigmoid(float x) {
    float const power = expf(-fabsf(x));
    float const larger = __fdividef(1, 1 + power);
    value = x >= 0 ? larger : power * larger;
    rest = x >= 0 ? power * larger : larger;
  }
};

/// Any activation, or none. See elementwise.cuh for what a function is.
class ActivationFunction {
public:
  explicit ActivationFunction(std::optional<Activation> activation)
      : is_active_(activation.has_value()), op_(activation.value_or(Activation::relu)) {}

  constexpr bool is_active() const { return is_active_; }

  constexpr bool reads_output() const {
    return op_ == Activation::relu || op_ == Activation::sigmoid || op_ == Activation::tanh;
  }

  PLAIT_DEVICE Pack value(Pack const &xs) const {
    if (!is_active_) {
      return xs;
    }
    switch (op_) {
      case Activation::sigmoid: return each([](float x) { return Sigmoid{x}.value; }, xs);
      case Activation::tanh: return each([](float x) { return tanhf(x); }, xs);
      case Activation::gelu: return each([](float x) { return x * normal_cdf(x); }, xs);
      case Activation::gelu_tanh: return each([](float x) { return x * gelu_gate(x).value; }, xs);
      case Activation::silu: return each([](float x) { return x * Sigmoid{x}.value; }, xs);
      case Activation::relu: break;
    }
    return each([](float x) { return x < 0 ? 0 : x; }, xs);
  }

  PLAIT_DEVICE Pack gradient(Pack const &seen, Pack const &dy) const {
    if (!is_active_) {
      return dy;
    }
    switch (op_) {
      case Activation::sigmoid: return dy * (splat(1) - seen) * seen;
      case Activation::tanh: return dy * each([](float y) { return fmaf(-y, y, 1); }, seen);
      case Activation::gelu: return dy * each([](float x) { return gelu_slope(x); }, seen);
      case Activation::gelu_tanh:
        return dy * each([](float x) { return gelu_tanh_slope(x); }, seen);
      case Activation::silu: return dy * each([](float x) { return silu_slope(x); }, seen);
      case Activation::relu: break;
    }
    return each([](float y, float d) { return y <= 0 ? 0 : d; }, seen, dy);
  }

  /// For a caller that has the input.
  PLAIT_DEVICE Pack gradient_at(Pack const &x, Pack const &dy) const {
    return gradient(reads_output() ? value(x) : x, dy);
  }

private:
  static constexpr float gate_linear = 1.5957691216F; // 2 sqrt(2 / pi)
  static constexpr float gate_cubic = gate_linear * 0.044715F;

  PLAIT_DEVICE static float normal_cdf(float x) {
    return 0.5F * erfcf(x * (-1 / std::numbers::sqrt2_v<float>));
  }

  PLAIT_DEVICE static float gelu_slope(float x) {
    constexpr float peak = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
    return normal_cdf(x) + x * (peak * expf(-0.5F * x * x));
  }

  /// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
  PLAIT_DEVICE static Sigmoid gelu_gate(float x) {
    return Sigmoid{x * (gate_linear + gate_cubic * x * x)};
  }

  PLAIT_DEVICE static float gelu_tanh_slope(float x) {
    Sigmoid const gate = gelu_gate(x);
    // This is 0 long before x * x overflows, so it is multiplied by one x at a time.
    float const bump = x * gate.value * gate.rest;
    return gate.value + bump * gate_linear + bump * x * (3 * gate_cubic) * x;
  }

  PLAIT_DEVICE static float silu_slope(float x) {
    Sigmoid const gate{x};
    return gate.value * (1 + x * gate.rest);
  }

  bool is_active_;
  Activation op_;
};

} // namespace plait::cuda
