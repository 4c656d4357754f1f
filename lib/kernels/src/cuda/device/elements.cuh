#pragma once

#include "cuda/device/floats.cuh"

// Single elements of any dtype, as their bits.

namespace plait::cuda {

PLAIT_DEVICE uint64_t read_bits(void const *data, DType dtype, int64_t at) {
  switch (size_of(dtype)) {
    case 1: return static_cast<uint8_t const *>(data)[at];
    case 2: return static_cast<uint16_t const *>(data)[at];
    case 4: return static_cast<uint32_t const *>(data)[at];
    default: return static_cast<uint64_t const *>(data)[at];
  }
}

PLAIT_DEVICE void write_bits(void *data, DType dtype, int64_t at, uint64_t bits) {
  switch (size_of(dtype)) {
    case 1: static_cast<uint8_t *>(data)[at] = static_cast<uint8_t>(bits); break;
    case 2: static_cast<uint16_t *>(data)[at] = static_cast<uint16_t>(bits); break;
    case 4: static_cast<uint32_t *>(data)[at] = static_cast<uint32_t>(bits); break;
    default: static_cast<uint64_t *>(data)[at] = bits;
  }
}

/// The bits of `value` in `dtype`, converted as `element_cast` says.
template <class Number>
PLAIT_DEVICE uint64_t bits_in(DType dtype, Number value) {
  switch (dtype) {
    case DType::float32: return __float_as_uint(static_cast<float>(value));
    case DType::float16: return to_float16(static_cast<float>(value), 0);
    case DType::bfloat16: return to_bfloat16(static_cast<float>(value), 0);
    case DType::int32: return static_cast<uint32_t>(element_cast<int32_t>(value));
    case DType::int64: return static_cast<uint64_t>(element_cast<int64_t>(value));
    case DType::uint8: return element_cast<uint8_t>(value);
    case DType::boolean: break;
  }
  return value != 0 ? 1 : 0;
}

PLAIT_DEVICE float float_of(uint64_t bits, DType dtype) {
  auto const word = static_cast<uint32_t>(bits);
  return dtype == DType::float32   ? __uint_as_float(word)
         : dtype == DType::float16 ? from_float16(word)
                                   : from_bfloat16(word);
}

PLAIT_DEVICE int64_t integer_of(uint64_t bits, DType dtype) {
  return dtype == DType::int32 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
}

} // namespace plait::cuda
