#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/device/pack.cuh"
#include "plait/kernels/kernel.h"

// Kernels read and write floating tensors of any dtype as floats. The dtype is a branch that the
// whole grid takes alike, so one kernel serves every mix of dtypes. A whole, aligned pack moves in
// 16-byte accesses; a tail or an unaligned view moves element by element.

namespace plait::cuda {

/// A pack as it lies in memory. Half-precision elements fill only `low`.
struct PackBits {
  uint4 low;
  uint4 high;
};

PLAIT_DEVICE float from_float16(uint32_t bits) {
  return __half2float(__half_raw{static_cast<uint16_t>(bits)});
}

PLAIT_DEVICE float from_bfloat16(uint32_t bits) {
  return __uint_as_float(bits << 16U);
}

/// Two neighbours in one word.
PLAIT_DEVICE uint32_t to_float16(float first, float second) {
  __half2_raw const both = __floats2half2_rn(first, second);
  return both.x | uint32_t{both.y} << 16U;
}

PLAIT_DEVICE uint32_t to_bfloat16(float first, float second) {
  __nv_bfloat162_raw const both = __floats2bfloat162_rn(first, second);
  return both.x | uint32_t{both.y} << 16U;
}

struct Source {
  void const *data = nullptr;
  DType dtype = DType::float32;

  Source() = default;
  constexpr Source(void const *elements, DType type) : data(elements), dtype(type) {}
  constexpr Source(float const *floats) : data(floats) {}
  template <class Void>
  Source(BasicTensorView<Void> const &view) : data(view.data), dtype(view.dtype()) {}

  constexpr explicit operator bool() const { return data != nullptr; }

  PLAIT_DEVICE float operator[](int64_t at) const {
    if (dtype == DType::float32) {
      return __uint_as_float(static_cast<uint32_t const *>(data)[at]);
    }
    uint32_t const bits = static_cast<uint16_t const *>(data)[at];
    return dtype == DType::float16 ? from_float16(bits) : from_bfloat16(bits);
  }

  /// Lanes beyond the elements are 0.
  PLAIT_DEVICE Pack operator[](PackAt at) const { return decode(fetch(at)); }

  /// The two halves of a read. Only decoding waits for memory, so several fetches can overlap.
  PLAIT_DEVICE PackBits fetch(PackAt at) const {
    if (dtype == DType::float32) {
      uint32_t const *const first = static_cast<uint32_t const *>(data) + at.index;
      if (at.fills<uint4>(first)) {
        return {reinterpret_cast<uint4 const *>(first)[0],
                reinterpret_cast<uint4 const *>(first)[1]};
      }
      auto const word = [&](int lane) { return lane < at.count ? first[lane * at.step] : 0U; };
      return {{word(0), word(1), word(2), word(3)}, {word(4), word(5), word(6), word(7)}};
    }
    uint16_t const *const first = static_cast<uint16_t const *>(data) + at.index;
    if (at.fills<uint4>(first)) {
      return {*reinterpret_cast<uint4 const *>(first), {}};
    }
    auto const half = [&](int lane) {
      return lane < at.count ? uint32_t{first[lane * at.step]} : 0U;
    };
    auto const word = [&](int lane) { return half(lane) | half(lane + 1) << 16U; };
    return {{word(0), word(2), word(4), word(6)}, {}};
  }

  PLAIT_DEVICE Pack decode(PackBits const &bits) const {
    auto const &[low, high] = bits;
    if (dtype == DType::float32) {
      uint32_t const words[]{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      return make_pack([&](int lane) { return __uint_as_float(words[lane]); });
    }
    uint32_t const halves[]{low.x, low.x >> 16U, low.y, low.y >> 16U,
                            low.z, low.z >> 16U, low.w, low.w >> 16U};
    if (dtype == DType::float16) {
      return make_pack([&](int lane) { return from_float16(halves[lane]); });
    }
    return make_pack([&](int lane) { return from_bfloat16(halves[lane]); });
  }
};

struct PackPair {
  Pack first;
  Pack second;
};

/// Reads both, with both requests in flight at once.
PLAIT_DEVICE PackPair read_both(Source a, PackAt in_a, Source b, PackAt in_b) {
  PackBits const first = a.fetch(in_a);
  PackBits const second = b.fetch(in_b);
  return {a.decode(first), b.decode(second)};
}

PLAIT_DEVICE PackPair read_both(Source a, Source b, PackAt at) {
  return read_both(a, at, b, at);
}

struct Target {
  void *data = nullptr;
  DType dtype = DType::float32;
  bool adds = false;

  Target() = default;
  constexpr Target(void *elements, DType type, bool adding = false)
      : data(elements), dtype(type), adds(adding) {}
  constexpr Target(float *floats) : data(floats) {}
  Target(TensorView const &view) : data(view.data), dtype(view.dtype()) {}
  /// Of a gradient; null if that is not wanted.
  Target(TensorView const &view, std::optional<GradientMode> mode)
      : Target(mode ? view.data : nullptr, view.dtype(), mode == GradientMode::accumulate) {}

  constexpr explicit operator bool() const { return data != nullptr; }
  constexpr Source source() const { return {data, dtype}; }

  PLAIT_DEVICE void store(int64_t at, float value) const {
    value = adds ? value + source()[at] : value;
    if (dtype == DType::float32) {
      static_cast<uint32_t *>(data)[at] = __float_as_uint(value);
    } else {
      static_cast<uint16_t *>(data)[at] = static_cast<uint16_t>(
          dtype == DType::float16 ? to_float16(value, 0) : to_bfloat16(value, 0));
    }
  }

  PLAIT_DEVICE void store(PackAt at, Pack const &values) const {
    overwrite(at, adds ? values + source()[at] : values);
  }

  /// For kernels that never add, and so need no code for it.
  PLAIT_DEVICE void overwrite(PackAt at, Pack const &x) const {
    if (dtype == DType::float32) {
      auto const word = [&](int lane) { return __float_as_uint(x[lane]); };
      uint32_t *const first = static_cast<uint32_t *>(data) + at.index;
      if (at.fills<uint4>(first)) {
        reinterpret_cast<uint4 *>(first)[0] = {word(0), word(1), word(2), word(3)};
        reinterpret_cast<uint4 *>(first)[1] = {word(4), word(5), word(6), word(7)};
      } else {
        store_each(first, at, word);
      }
      return;
    }
    uint4 const words = dtype == DType::float16
                            ? uint4{to_float16(x[0], x[1]), to_float16(x[2], x[3]),
                                    to_float16(x[4], x[5]), to_float16(x[6], x[7])}
                            : uint4{to_bfloat16(x[0], x[1]), to_bfloat16(x[2], x[3]),
                                    to_bfloat16(x[4], x[5]), to_bfloat16(x[6], x[7])};
    uint16_t *const first = static_cast<uint16_t *>(data) + at.index;
    if (at.fills<uint4>(first)) {
      *reinterpret_cast<uint4 *>(first) = words;
    } else {
      uint32_t const pairs[]{words.x, words.y, words.z, words.w};
      store_each(first, at, [&](int lane) { return pairs[lane / 2] >> (lane % 2 * 16); });
    }
  }

private:
  template <class Element, class Bits>
  PLAIT_DEVICE static void store_each(Element *first, PackAt at, Bits const &bits) {
#pragma unroll
    for (int lane = 0; lane < pack_size; ++lane) {
      if (lane < at.count) {
        first[lane * at.step] = static_cast<Element>(bits(lane));
      }
    }
  }
};

/// Weight `i`, or null if the operator has no such weight.
inline Source optional_weight(ForwardTensors const &tensors, size_t i) {
  return i < tensors.weights.size() ? Source{tensors.weights[i]} : Source{};
}

/// What backward does with the gradients of an operator's first two inputs or weights.
class GradientModes {
public:
  explicit GradientModes(std::span<OperandSetup const> operands) {
    for (size_t i = 0; i < std::min(operands.size(), modes_.size()); ++i) {
      modes_[i] = operands[i].gradient;
    }
  }

  std::optional<GradientMode> operator[](size_t i) const { return modes_[i]; }
  bool any() const { return modes_[0] || modes_[1]; }

  /// Null if it is not wanted.
  Target target(std::span<TensorView const> gradients, size_t i) const {
    return modes_[i] ? Target{gradients[i], modes_[i]} : Target{};
  }

private:
  std::array<std::optional<GradientMode>, 2> modes_;
};

} // namespace plait::cuda
