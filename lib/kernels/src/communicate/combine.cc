#include "communicate/combine.h"

#include <algorithm>
#include <cmath>

// Plain loops, which the compiler vectorizes: they wait for memory, and a build without the CPU
// back end has no Highway.

namespace plait::communicate {
namespace {

struct Sum {
  float operator()(float a, float b) const { return a + b; }

  template <std::integral T>
  T operator()(T a, T b) const {
    using Unsigned = std::make_unsigned_t<T>;
    return static_cast<T>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
  }
};

struct Max {
  float operator()(float a, float b) const {
    float const larger = a < b ? b : a;
    return std::isnan(b) ? b : larger;
  }

  template <std::integral T>
  T operator()(T a, T b) const {
    return std::max(a, b);
  }
};

template <class T, class Merge>
void combine_as(std::span<std::byte const *const> inputs, int64_t first, int64_t count, T *output,
                Merge merge) {
  using Wide = std::conditional_t<std::is_class_v<T>, float, T>;
  constexpr int64_t tile = 1024;
  Wide merged[tile];
  for (int64_t done = 0; done < count; done += tile) {
    int64_t const length = std::min(tile, count - done);
    auto const part = [&](std::byte const *input) {
      return reinterpret_cast<T const *>(input) + first + done;
    };
    std::transform(part(inputs[0]), part(inputs[0]) + length, merged,
                   [](T value) { return static_cast<Wide>(value); });
    for (std::byte const *const input : inputs.subspan(1)) {
      std::transform(merged, merged + length, part(input), merged,
                     [&](Wide so_far, T value) { return merge(so_far, static_cast<Wide>(value)); });
    }
    std::transform(merged, merged + length, output + done, [](Wide value) { return T{value}; });
  }
}

} // namespace

void combine(DType dtype, Combiner combiner, std::span<std::byte const *const> inputs,
             int64_t first, int64_t count, std::byte *output) {
  with_element_type(dtype, [&]<class T>(T) {
    // Communicator refuses to reduce the types of one byte.
    if constexpr (sizeof(T) > 1) {
      T *const result = reinterpret_cast<T *>(output);
      combiner == Combiner::sum ? combine_as(inputs, first, count, result, Sum{})
                                : combine_as(inputs, first, count, result, Max{});
    }
  });
}

} // namespace plait::communicate
