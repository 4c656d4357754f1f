#include "cuda/copy.h"

#include "cuda/device/elements.cuh"
#include "cuda/device/walk.cuh"
#include "cuda/libraries/alignment.h"

namespace plait::cuda {
namespace {

/// Moves single elements between any dtypes. Between equal ones it keeps every bit.
struct Mover {
  void const *from;
  DType from_dtype;
  Target to;

  PLAIT_DEVICE uint64_t read(int64_t at) const { return read_bits(from, from_dtype, at); }

  PLAIT_DEVICE void write(int64_t at, uint64_t bits) const {
    if (to.adds) {
      to.store(at, float_of(bits, from_dtype));
      return;
    }
    if (from_dtype != to.dtype) {
      bits = is_floating(from_dtype) ? bits_in(to.dtype, float_of(bits, from_dtype))
                                     : bits_in(to.dtype, integer_of(bits, from_dtype));
    }
    write_bits(to.data, to.dtype, at, bits);
  }
};

PLAIT_KERNEL move_elements(__grid_constant__ Walk<2> const walk, Mover mover) {
  for (int64_t const item : walk.own()) {
    auto const [from, to] = walk[item];
    mover.write(to.index, mover.read(from.index));
  }
}

/// For runs of whole, aligned 16-byte words.
PLAIT_KERNEL move_words(__grid_constant__ Walk<2> const walk, uint8_t const *source,
                        uint8_t *target, int64_t element_size) {
  for (int64_t const item : walk.own()) {
    auto const [from, to] = walk[item];
    *reinterpret_cast<uint4 *>(target + to.index * element_size) =
        *reinterpret_cast<uint4 const *>(source + from.index * element_size);
  }
}

PLAIT_KERNEL convert_packs(__grid_constant__ Walk<2> const walk, Source source, Target target) {
  for (int64_t const item : walk.own()) {
    auto const [from, to] = walk[item];
    target.store(to, source[from]);
  }
}

constexpr int tile_size = warp_size;

/// Of a copy whose source is contiguous down the rows, and its destination along the columns.
struct Transposition {
  int64_t rows;
  int64_t columns;
  int64_t from_column_stride;
  int64_t to_row_stride;
};

/// A block turns a tile round in shared memory, so that both its reads and its writes coalesce.
/// The walk gives each tile's offsets, first row and first column.
PLAIT_KERNEL move_tiles(__grid_constant__ Walk<4> const tiles, Transposition shape, Mover mover) {
  __shared__ uint64_t tile[tile_size][tile_size + 1];
  int64_t const lane = threadIdx.x;
  for (int64_t const item : Steps{blockIdx.x, tiles.items(), gridDim.x}) {
    auto const [from, to, row, column] = tiles[item];
    int64_t const rows = shape.rows - row.index;
    int64_t const columns = shape.columns - column.index;
    for (int64_t i = threadIdx.y; i < tile_size; i += blockDim.y) {
      if (lane < rows && i < columns) {
        tile[i][lane] = mover.read(from.index + i * shape.from_column_stride + lane);
      }
    }
    __syncthreads();
    for (int64_t i = threadIdx.y; i < tile_size; i += blockDim.y) {
      if (i < rows && lane < columns) {
        mover.write(to.index + i * shape.to_row_stride + lane, tile[lane][i]);
      }
    }
    __syncthreads();
  }
}

PLAIT_KERNEL fill_packs(__grid_constant__ Walk<1> const walk, Target target, double value) {
  for (int64_t const item : walk.own()) {
    PackAt const at = walk[item][0];
    if (is_floating(target.dtype)) {
      target.overwrite(at, splat(static_cast<float>(value)));
      continue;
    }
    for (int lane = 0; lane < at.count; ++lane) {
      write_bits(target.data, target.dtype, at.index + lane * at.step,
                 bits_in(target.dtype, value));
    }
  }
}

void transpose(Stream stream, Dims dims, int down, int across, Dims from, Dims to,
               Mover const &mover) {
  Transposition const shape{dims[down], dims[across], from[across], to[down]};
  Dims first_row = Dims::filled(dims.rank(), 0);
  Dims first_column = first_row;
  first_row[down] = first_column[across] = tile_size;
  for (int const dim : {down, across}) {
    dims[dim] = ceil_div(dims[dim], tile_size);
    from[dim] *= tile_size;
    to[dim] *= tile_size;
  }
  Walk<4> const tiles{{dims, by_falling_stride(to), {from, to, first_row, first_column}}, 1};
  launch(move_tiles, {extent(capped(tiles.items())), extent(tile_size, block_size / tile_size)},
         stream, tiles, shape, mover);
}

bool has_whole_words(StridedLoop const &loop, int64_t per_word) {
  return loop.levels()[0].size % per_word == 0 &&
         std::ranges::all_of(loop.levels().subspan(1), [&](StridedLoop::Level const &level) {
           return level.strides[0] % per_word == 0 && level.strides[1] % per_word == 0;
         });
}

} // namespace

void copy(Stream stream, Dims const &dims, Strided<void const> const &from, Strided<void> const &to,
          GradientMode mode) {
  StridedLoop const loop{dims, by_falling_stride(to.strides), {from.strides, to.strides}};
  if (loop.size() == 0) {
    return;
  }
  Mover const mover{from.data, from.dtype, {to.data, to.dtype, mode == GradientMode::accumulate}};
  bool const keeps_bits = from.dtype == to.dtype && !mover.to.adds;
  bool const has_runs = loop.inner_strides()[0] == 1 && loop.inner_strides()[1] == 1;
  int64_t const size = size_of(to.dtype);
  constexpr int word = sizeof(uint4);
  std::optional<int> const down = contiguous_dim(dims, from.strides);
  std::optional<int> const across = contiguous_dim(dims, to.strides);

  if (keeps_bits && has_runs && loop.levels().size() == 1) {
    check(cudaMemcpyAsync(to.data, from.data, static_cast<size_t>(loop.size() * size),
                          cudaMemcpyDeviceToDevice, native(stream)),
          "copy a tensor");
  } else if (keeps_bits && has_runs && common_alignment(word, from.data, to.data) == word &&
             has_whole_words(loop, word / size)) {
    Walk<2> const walk{loop, static_cast<int>(word / size)};
    launch(move_words, walk.grid(), stream, walk, static_cast<uint8_t const *>(from.data),
           static_cast<uint8_t *>(to.data), size);
  } else if (!keeps_bits && has_runs && is_floating(from.dtype) && is_floating(to.dtype)) {
    Walk<2> const walk{loop};
    launch(convert_packs, walk.grid(), stream, walk, Source{from.data, from.dtype}, mover.to);
  } else if (down && across && down != across &&
             std::min(dims[*down], dims[*across]) >= tile_size / 2) {
    transpose(stream, dims, *down, *across, from.strides, to.strides, mover);
  } else {
    Walk<2> const walk{loop, 1};
    launch(move_elements, walk.grid(), stream, walk, mover);
  }
}

void fill(Stream stream, Dims const &dims, Strided<void> const &to, double value) {
  StridedLoop const loop{dims, by_falling_stride(to.strides), {to.strides}};
  if (loop.size() == 0) {
    return;
  }
  if (std::bit_cast<uint64_t>(value) == 0 && loop.levels().size() == 1 &&
      loop.inner_strides()[0] == 1) {
    check(cudaMemsetAsync(to.data, 0, static_cast<size_t>(loop.size() * size_of(to.dtype)),
                          native(stream)),
          "clear a tensor");
    return;
  }
  Walk<1> const walk{loop};
  launch(fill_packs, walk.grid(), stream, walk, Target{to.data, to.dtype}, value);
}

} // namespace plait::cuda
