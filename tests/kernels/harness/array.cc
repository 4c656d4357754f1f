#include "kernels/harness/array.h"

#include "plait/op-attrs/element.h"

namespace plait::test {

double broadcast_at(Array const &array, Dims const &index) {
  int const missing = index.rank() - array.dims.rank();
  int64_t position = 0;
  for (int dim = 0; dim < array.dims.rank(); ++dim) {
    position = position * array.dims[dim] + (array.dims[dim] == 1 ? 0 : index[missing + dim]);
  }
  return array[position];
}

Dims around(Dims const &dims, int64_t dim) {
  int const middle = static_cast<int>(dim < 0 ? dim + dims.rank() : dim);
  return {element_count(dims.slice(0, middle)), dims[middle],
          element_count(dims.slice(middle + 1, dims.rank()))};
}

double Random::between(double low, double high) {
  // Knuth's 64-bit linear congruential generator, whose upper bits are the good ones.
  state_ = state_ * 6364136223846793005U + 1442695040888963407U;
  return low + (high - low) * static_cast<double>(state_ >> 11U) * 0x1p-53;
}

Array Random::array(TensorShape const &shape, double low, double high) {
  Array result{shape.dims};
  for (double &value : result.values) {
    value = between(low, high);
    value = rounded(shape.dtype == DType::boolean ? std::max(value, 0.0) : value, shape.dtype);
  }
  return result;
}

double rounded(double value, DType dtype) {
  return with_element_type(
      dtype, [&]<class T>(T) { return element_cast<double>(element_cast<T>(value)); });
}

double roundoff(DType dtype) {
  switch (dtype) {
    case DType::float32: return 0x1p-24;
    case DType::float16: return 0x1p-11;
    case DType::bfloat16: return 0x1p-8;
    default: return 0;
  }
}

double smallest_step(DType dtype) {
  switch (dtype) {
    case DType::float32: return 0x1p-149;
    case DType::float16: return 0x1p-24;
    case DType::bfloat16: return 0x1p-133;
    default: return 0;
  }
}

} // namespace plait::test
