#pragma once

#include <vector>

#include "plait/op-attrs/shape.h"

namespace plait::test {

/// A tensor of doubles in logical, row-major order: what references compute with.
struct Array {
  Dims dims;
  std::vector<double> values = std::vector<double>(element_count(dims));

  int64_t size() const { return static_cast<int64_t>(values.size()); }

  double &operator[](int64_t position) { return values[position]; }
  double operator[](int64_t position) const { return values[position]; }

  double &operator()(auto... index) { return values[position_of(index...)]; }
  double operator()(auto... index) const { return values[position_of(index...)]; }

private:
  int64_t position_of(auto... index) const {
    int64_t position = 0;
    int dim = 0;
    ((position = position * dims[dim++] + index), ...);
    return position;
  }
};

/// Calls `body(index, position)` for every element, in row-major order.
template <class Body>
void for_each_index(Dims const &dims, Body const &body) {
  Dims index = Dims::filled(dims.rank(), 0);
  for (int64_t position = 0, count = element_count(dims); position < count; ++position) {
    body(index, position);
    for (int dim = dims.rank() - 1; dim >= 0 && ++index[dim] == dims[dim]; --dim) {
      index[dim] = 0;
    }
  }
}

/// The element at `index` of the array broadcast to more or larger dimensions, or to its own.
double broadcast_at(Array const &array, Dims const &index);

/// The same elements as [outer, size of `dim`, inner].
Dims around(Dims const &dims, int64_t dim);

/// The same values on every platform, unlike the standard distributions.
class Random {
public:
  explicit Random(uint64_t seed = 1) : state_(seed) {}

  double between(double low, double high);

  /// Values in [low, high), as `shape.dtype` holds them. A bool is true for those above 0.
  Array array(TensorShape const &shape, double low = -1, double high = 1);

private:
  uint64_t state_;
};

/// `value` as `dtype` holds it.
double rounded(double value, DType dtype);

/// The largest relative error of rounding to `dtype`, and the spacing of its subnormals.
double roundoff(DType dtype);
double smallest_step(DType dtype);

} // namespace plait::test
