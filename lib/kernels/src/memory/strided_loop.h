#pragma once

#include <algorithm>

#include "plait/kernels/dim_order.h"

namespace plait {

/// Walks several strided tensors of the same sizes together. Dimensions that are contiguous in all
/// of them are merged, so the innermost runs are as long as they can be.
class StridedLoop {
public:
  static constexpr size_t max_operands = 4;
  using Offsets = std::array<int64_t, max_operands>;

  struct Level {
    int64_t size = 1;
    Offsets strides{};
  };

  /// Visits `dims` in `order`. A stride of 0 repeats an operand along that dimension.
  StridedLoop(Dims const &dims, DimOrder order, std::initializer_list<Dims> strides);

  int64_t size() const { return size_; }

  /// The merged dimensions, innermost first. There is at least one.
  std::span<Level const> levels() const { return std::span{levels_}.first(std::max(depth_, 1)); }

  /// Each operand's stride within a run.
  Offsets const &inner_strides() const { return levels_[0].strides; }

  /// Calls `body(offsets, count)` for each run among positions `begin` to `end` of the walk.
  template <class Body>
  void for_runs(int64_t begin, int64_t end, Body const &body) const {
    std::array<int64_t, max_rank> index{};
    Offsets offsets{};
    int64_t rest = begin;
    for (int level = 0; level < depth_ && rest > 0; ++level) {
      advance(level, rest % levels_[level].size, index, offsets);
      rest /= levels_[level].size;
    }
    while (begin < end) {
      int64_t const count = std::min(levels_[0].size - index[0], end - begin);
      body(offsets, count);
      begin += count;
      advance(0, count, index, offsets);
      for (int level = 0; level + 1 < depth_ && index[level] == levels_[level].size; ++level) {
        advance(level, -index[level], index, offsets);
        advance(level + 1, 1, index, offsets);
      }
    }
  }

  /// Calls `body(offsets)` for each of those positions.
  template <class Body>
  void for_each(int64_t begin, int64_t end, Body const &body) const {
    for_runs(begin, end, [&](Offsets at, int64_t count) {
      for (; count > 0; --count) {
        body(at);
        std::ranges::transform(at, inner_strides(), at.begin(), std::plus{});
      }
    });
  }

private:
  void advance(int level, int64_t steps, std::array<int64_t, max_rank> &index,
               Offsets &offsets) const {
    index[level] += steps;
    for (size_t operand = 0; operand < max_operands; ++operand) {
      offsets[operand] += steps * levels_[level].strides[operand];
    }
  }

  std::array<Level, max_rank> levels_;
  int depth_ = 0;
  int64_t size_ = 1;
};

/// The strides with which a dense tensor is read when it is broadcast to `rank` dimensions.
Dims broadcast_strides(Dims const &dims, DimOrder order, int rank);

/// Walks a dense `output`, which is operand 0, with the dense `inputs` that are broadcast to it.
template <class Output, class... Inputs>
StridedLoop broadcast_loop(Output const &output, Inputs const &...inputs) {
  return {output.dims(),
          output.order,
          {strides_of(output.dims(), output.order),
           broadcast_strides(inputs.dims(), inputs.order, output.shape.rank())...}};
}

/// What `order`, of `rank` dimensions, makes of a tensor that has only the last `trailing` of them.
DimOrder trailing_order(DimOrder order, int rank, int trailing);

} // namespace plait
