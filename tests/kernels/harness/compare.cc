#include "kernels/harness/compare.h"

#include <algorithm>
#include <cmath>

#include <doctest/doctest.h>

namespace plait::test {

void check_close(Array const &actual, Array const &expected, double relative, double absolute) {
  REQUIRE(actual.size() == expected.size());
  auto const is_close = [&](double a, double b) {
    if (!std::isfinite(b)) {
      return a == b || (std::isnan(a) && std::isnan(b));
    }
    return std::abs(a - b) <= absolute + relative * std::abs(b);
  };
  int64_t const i =
      std::ranges::mismatch(actual.values, expected.values, is_close).in1 - actual.values.begin();
  CHECK_MESSAGE(i == actual.size(), "element ", i, " is ", actual[i], ", not ", expected[i],
                ": off by ", actual[i] - expected[i]);
}

} // namespace plait::test
