#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/host_device.h"
#include "plait/op-attrs/initializer.h"
#include "random/philox.h"

// Each turns four random words into four values. They work in double precision, so that devices
// whose logarithms differ in the last place still round to the same float.

namespace plait {

using Samples = std::array<double, 4>;

PLAIT_HOST_DEVICE inline Samples sample(ConstantInitializer const &constant, PhiloxWords const &) {
  return {constant.value, constant.value, constant.value, constant.value};
}

/// Fused, since some compilers would fuse it and others not.
PLAIT_HOST_DEVICE inline Samples sample(UniformInitializer const &uniform,
                                        PhiloxWords const &words) {
  Samples values{};
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = std::fma(uniform.high - uniform.low, unit_interval(words[i]), uniform.low);
  }
  return values;
}

/// The Box-Muller transform.
PLAIT_HOST_DEVICE inline Samples sample(NormalInitializer const &normal, PhiloxWords const &words) {
  Samples values{};
  for (size_t i = 0; i < values.size(); i += 2) {
    double const radius = normal.std * std::sqrt(-2 * std::log(unit_interval(words[i])));
    double const angle = 2 * std::numbers::pi * unit_interval(words[i + 1]);
    values[i] = normal.mean + radius * std::cos(angle);
    values[i + 1] = normal.mean + radius * std::sin(angle);
  }
  return values;
}

PLAIT_HOST_DEVICE inline double normal_cdf(double x) {
  return std::erfc(-x / std::numbers::sqrt2) / 2;
}

/// The inverse of `normal_cdf` for p up to 1/2, by Newton's method on its logarithm. That is
/// concave, so the iteration converges from any start.
PLAIT_HOST_DEVICE inline double lower_quantile(double p) {
  constexpr double root_two_pi = 2.5066282746310002;
  double x = -std::sqrt(-2 * std::log(2 * p));
  for (double change = 1; std::abs(change) > 1e-7;) {
    double const cdf = normal_cdf(x);
    change = std::log(cdf / p) * cdf * root_two_pi * std::exp(x * x / 2);
    x -= change;
  }
  return x;
}

/// Inverts the distribution function, so a narrow or distant interval costs no more than another.
PLAIT_HOST_DEVICE inline Samples sample(TruncatedNormalInitializer const &normal,
                                        PhiloxWords const &words) {
  double const low = (normal.low - normal.mean) / normal.std;
  double const high = (normal.high - normal.mean) / normal.std;
  Samples values{};
  for (size_t i = 0; i < values.size(); ++i) {
    // The mass on each side is found separately: only the smaller is accurate in a tail.
    double const u = unit_interval(words[i]);
    double const below = std::lerp(normal_cdf(low), normal_cdf(high), u);
    double const x =
        below <= 0.5
            ? lower_quantile(below)
            : -lower_quantile(std::min(std::lerp(normal_cdf(-low), normal_cdf(-high), u), 0.5));
    values[i] = std::clamp(normal.mean + normal.std * x, normal.low, normal.high);
  }
  return values;
}

} // namespace plait
