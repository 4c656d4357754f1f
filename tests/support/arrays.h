#pragma once

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include <doctest/doctest.h>

#include "plait/io/array.h"

namespace plait::test {

using Values = std::vector<double>;

template <class T>
Array array_of(TensorShape const &shape, Values const &values) {
  REQUIRE(element_count(shape.dims) == std::ssize(values));
  auto const held = std::make_shared<std::vector<T>>(values.begin(), values.end());
  return {shape, std::as_bytes(std::span{*held}), held};
}

inline Array floats(Dims const &dims, Values const &values) {
  return array_of<float>({dims, DType::float32}, values);
}

inline Array ids(Dims const &dims, Values const &values) {
  return array_of<int64_t>({dims, DType::int64}, values);
}

/// Values in [-1, 1), the same with every standard library.
inline Array random_floats(Dims const &dims, unsigned seed) {
  std::mt19937 random{seed};
  Values values(element_count(dims));
  for (double &value : values) {
    value = static_cast<double>(random()) * 0x1p-31 - 1;
  }
  return floats(dims, values);
}

inline Array random_ids(Dims const &dims, unsigned limit, unsigned seed) {
  std::mt19937 random{seed};
  Values values(element_count(dims));
  for (double &value : values) {
    value = static_cast<double>(random() % limit);
  }
  return ids(dims, values);
}

inline Values values_of(Array const &array) {
  REQUIRE(array.shape.dtype == DType::float32);
  auto const *const first = reinterpret_cast<float const *>(array.bytes.data());
  return {first, first + element_count(array.shape.dims)};
}

/// `tolerance` is relative for values above 1.
inline void check_close(Values const &got, Values const &wanted, double tolerance = 1e-5) {
  REQUIRE(got.size() == wanted.size());
  for (size_t i = 0; i < got.size(); ++i) {
    if (!(std::abs(got[i] - wanted[i]) <= tolerance * std::max(1.0, std::abs(wanted[i])))) {
      FAIL_CHECK("element " << i << " is " << got[i] << ", not " << wanted[i]);
      return;
    }
  }
}

} // namespace plait::test
