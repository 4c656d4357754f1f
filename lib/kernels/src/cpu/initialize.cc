#include "cpu/initialize.h"

#include <numeric>

#include "cpu/copy.h"
#include "memory/strided_loop.h"
#include "random/distributions.h"

namespace plait::cpu {

void initialize(Threads threads, BasicInitializer const &initializer, uint64_t key,
                TensorView const &tensor, Piece const &piece) {
  if (auto const *const constant = std::get_if<ConstantInitializer>(&initializer)) {
    fill(threads, tensor, constant->value);
    return;
  }
  Dims const positions = strides_of(piece.whole, {});
  int64_t const origin =
      std::inner_product(positions.begin(), positions.end(), piece.origin.begin(), int64_t{0});
  // In logical order, neighbours share a block of random words.
  StridedLoop const loop{tensor.dims(), {}, {strides_of(tensor.dims(), tensor.order), positions}};
  StridedLoop::Offsets const &step = loop.inner_strides();
  auto const *const normal = std::get_if<NormalInitializer>(&initializer);
  std::optional<int64_t> const zero_row = normal != nullptr ? normal->zero_row : std::nullopt;

  threads.split(loop.size(), 16, [&](Range range) {
    int64_t block = -1;
    Samples samples{};
    auto const value_at = [&](int64_t position) {
      if (position / 4 != block) {
        block = position / 4;
        PhiloxWords const words = random_block(key, 0, static_cast<uint64_t>(block));
        samples = std::visit([&](auto const &held) { return sample(held, words); }, initializer);
      }
      if (zero_row && position / positions[0] == *zero_row) {
        return 0.0F;
      }
      return static_cast<float>(samples[position % 4]);
    };
    loop.for_runs(range.begin, range.end, [&](StridedLoop::Offsets const &at, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        float const value = value_at(origin + at[1] + i * step[1]);
        with_element_type(tensor.dtype(), [&]<class T>(T) {
          static_cast<T *>(tensor.data)[at[0] + i * step[0]] = element_cast<T>(value);
        });
      }
    });
  });
}

} // namespace plait::cpu
