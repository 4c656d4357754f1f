#include "cuda/initialize.h"

#include <numeric>

#include "cuda/copy.h"
#include "cuda/device/elements.cuh"
#include "cuda/device/walk.cuh"
#include "random/distributions.h"

namespace plait::cuda {
namespace {

struct Positions {
  int64_t origin;
  // Those in this range get zeros.
  int64_t zeros_begin = 0;
  int64_t zeros_end = 0;
};

/// The walk gives offsets in the tensor, and positions in the whole that it is a piece of.
template <class Distribution>
PLAIT_KERNEL draw(__grid_constant__ Walk<2> const walk, Distribution distribution, uint64_t key,
                  Positions positions, Target tensor) {
  for (int64_t const item : walk.own()) {
    auto const [at, logical] = walk[item];
    int64_t block = -1;
    Samples samples{};
    for (int lane = 0; lane < at.count; ++lane) {
      int64_t const position = positions.origin + logical.index + lane * logical.step;
      if (position / 4 != block) {
        block = position / 4;
        samples = sample(distribution, random_block(key, 0, static_cast<uint64_t>(block)));
      }
      bool const is_zero = position >= positions.zeros_begin && position < positions.zeros_end;
      write_bits(tensor.data, tensor.dtype, at.index + lane * at.step,
                 bits_in(tensor.dtype, is_zero ? 0 : static_cast<float>(samples[position % 4])));
    }
  }
}

} // namespace

void initialize(Stream stream, BasicInitializer const &initializer, uint64_t key,
                TensorView const &tensor, Piece const &piece) {
  Dims const strides = strides_of(piece.whole, {});
  Positions positions{
      std::inner_product(strides.begin(), strides.end(), piece.origin.begin(), int64_t{0})};
  if (auto const *const normal = std::get_if<NormalInitializer>(&initializer);
      normal != nullptr && normal->zero_row) {
    positions.zeros_begin = *normal->zero_row * strides[0];
    positions.zeros_end = positions.zeros_begin + strides[0];
  }
  // In logical order, neighbours share a block of random words.
  Walk<2> const walk{{tensor.dims(), {}, {strides_of(tensor.dims(), tensor.order), strides}}, 4};
  auto const queue = [&]<class Distribution>(Distribution const &distribution) {
    if constexpr (std::is_same_v<Distribution, ConstantInitializer>) {
      fill(stream, tensor, distribution.value);
    } else {
      launch(draw<Distribution>, walk.grid(), stream, walk, distribution, key, positions,
             Target{tensor});
    }
  };
  std::visit(queue, initializer);
}

} // namespace plait::cuda
