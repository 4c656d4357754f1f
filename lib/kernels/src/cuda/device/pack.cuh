#pragma once

#include <cmath>
#include <limits>

#include "cuda/device/launch.cuh"

namespace plait::cuda {

/// A thread works on this many neighbours at once: 16 bytes of the narrowest floating dtype.
inline constexpr int pack_size = 8;

inline constexpr float infinity = std::numeric_limits<float>::infinity();

struct Pack {
  float lanes[pack_size];

  PLAIT_DEVICE float operator[](int lane) const { return lanes[lane]; }
};

/// The pack of `value(lane)`.
template <class Value>
PLAIT_DEVICE Pack make_pack(Value const &value) {
  return {{value(0), value(1), value(2), value(3), value(4), value(5), value(6), value(7)}};
}

/// Applies `function` to each lane.
template <class Function, class... Packs>
PLAIT_DEVICE Pack each(Function const &function, Packs const &...packs) {
  Pack result;
#pragma unroll
  for (int lane = 0; lane < pack_size; ++lane) {
    result.lanes[lane] = function(packs[lane]...);
  }
  return result;
}

PLAIT_DEVICE Pack splat(float value) {
  return make_pack([=](int) { return value; });
}

PLAIT_DEVICE Pack operator+(Pack const &a, Pack const &b) {
  return each([](float x, float y) { return x + y; }, a, b);
}

PLAIT_DEVICE Pack operator-(Pack const &a, Pack const &b) {
  return each([](float x, float y) { return x - y; }, a, b);
}

PLAIT_DEVICE Pack operator*(Pack const &a, Pack const &b) {
  return each([](float x, float y) { return x * y; }, a, b);
}

PLAIT_DEVICE Pack operator/(Pack const &a, Pack const &b) {
  return each([](float x, float y) { return x / y; }, a, b);
}

PLAIT_DEVICE Pack operator-(Pack const &a, float b) {
  return a - splat(b);
}

PLAIT_DEVICE Pack operator*(Pack const &a, float b) {
  return a * splat(b);
}

PLAIT_DEVICE Pack exp(Pack const &x) {
  return each([](float v) { return expf(v); }, x);
}

struct Add {
  static constexpr float identity = 0;

  template <class T>
  PLAIT_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

/// NaN wins.
struct Larger {
  static constexpr float identity = -infinity;

  PLAIT_DEVICE float operator()(float a, float b) const { return a > b || std::isnan(a) ? a : b; }
  PLAIT_DEVICE int64_t operator()(int64_t a, int64_t b) const { return a > b ? a : b; }
};

struct Smaller {
  PLAIT_DEVICE float operator()(float a, float b) const { return a < b || std::isnan(a) ? a : b; }
  PLAIT_DEVICE uint64_t operator()(uint64_t a, uint64_t b) const { return a < b ? a : b; }
};

template <class Combine>
PLAIT_DEVICE float fold(Pack const &x, Combine const &combine) {
  return combine(combine(combine(x[0], x[1]), combine(x[2], x[3])),
                 combine(combine(x[4], x[5]), combine(x[6], x[7])));
}

/// Where a pack's elements are in a tensor. At the ends of a row there may be fewer than a pack's.
struct PackAt {
  int64_t index;
  int count;
  int64_t step = 1;

  PLAIT_DEVICE PackAt operator+(int64_t offset) const { return {index + offset, count, step}; }
  PLAIT_DEVICE PackAt operator-(int64_t offset) const { return *this + -offset; }

  /// `values` with `others` in the lanes that lie beyond the elements.
  PLAIT_DEVICE Pack keep(Pack const &values, float others = 0) const {
    return make_pack([&](int lane) { return lane < count ? values[lane] : others; });
  }

  /// Whether these elements, the first of which is at `address`, can move as whole `Word`s.
  template <class Word>
  PLAIT_DEVICE bool fills(void const *address) const {
    return count == pack_size && step == 1 &&
           reinterpret_cast<uintptr_t>(address) % sizeof(Word) == 0;
  }
};

/// The pack that starts at `index`, among elements that stop at `end`.
PLAIT_DEVICE PackAt pack_at(int64_t index, int64_t end) {
  int64_t const left = end - index;
  return {index, left >= pack_size ? pack_size : left > 0 ? static_cast<int>(left) : 0};
}

} // namespace plait::cuda
