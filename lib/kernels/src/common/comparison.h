#pragma once

#include <cmath>

#include "plait/op-attrs/element.h"
#include "plait/op-attrs/ops/compare.h"

namespace plait {

/// Which of less, equal, greater and unordered make a comparison true.
class Outcomes {
public:
  explicit Outcomes(Comparison comparison) {
    switch (comparison) {
      case Comparison::eq: bits_ = equal; break;
      case Comparison::ne: bits_ = less | greater | unordered; break;
      case Comparison::lt: bits_ = less; break;
      case Comparison::le: bits_ = less | equal; break;
      case Comparison::gt: bits_ = greater; break;
      case Comparison::ge: bits_ = greater | equal; break;
    }
  }

  template <class T>
  constexpr bool operator()(T x, T y) const {
    return ((bits_ >> (3 - 3 * int{x < y} - 2 * int{x == y} - int{x > y})) & 1U) != 0;
  }

private:
  static constexpr unsigned less = 1;
  static constexpr unsigned equal = 2;
  static constexpr unsigned greater = 4;
  static constexpr unsigned unordered = 8;

  unsigned bits_ = 0;
};

/// Calls `body` with `other` in the type in which elements of `dtype` are compared with it.
template <class Body>
auto with_comparable(double other, DType dtype, Body const &body) {
  if (is_floating(dtype)) {
    return body(with_element_type(
        dtype, [&]<class T>(T) { return element_cast<float>(element_cast<T>(other)); }));
  }
  if (std::abs(other) < 0x1p63 && other == std::trunc(other)) {
    return body(static_cast<int64_t>(other));
  }
  return body(other);
}

/// Elements are read as this, to be compared as `T`.
template <class T>
using ComparedElement = std::conditional_t<std::is_same_v<T, float>, float, int64_t>;

} // namespace plait
