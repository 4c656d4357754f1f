#include "kernels/harness/pieces.h"

namespace plait::test {
namespace {

/// Calls `body(position in the piece, position in the whole)`.
template <class Body>
void for_box(Box const &box, Dims const &whole, Body const &body) {
  for_each_index(box.dims, [&](Dims const &index, int64_t position) {
    int64_t in_whole = 0;
    for (int dim = 0; dim < whole.rank(); ++dim) {
      in_whole = in_whole * whole[dim] + box.origin[dim] + index[dim];
    }
    body(position, in_whole);
  });
}

} // namespace

Array piece_of(Array const &whole, ParallelTensorShape const &layout, int rank) {
  Box const box = layout.piece(rank);
  Array piece{box.dims};
  for_box(box, whole.dims, [&](int64_t at, int64_t from) {
    piece[at] = whole[from];
    for (size_t axis = 0; axis < layout.placements().size(); ++axis) {
      if (std::holds_alternative<Partial>(layout.placements()[axis])) {
        double const moved = static_cast<double>(from % 7 - 3) / 2;
        int const coordinate = layout.mesh().coordinate(rank, axis);
        piece[at] = coordinate == 0 ? piece[at] + moved : coordinate == 1 ? -moved : 0;
      }
    }
  });
  return piece;
}

std::vector<Array> joined(std::vector<Array> const &pieces, ParallelTensorShape const &layout) {
  std::vector<Array> copies(static_cast<size_t>(layout.discard_copy_degree()),
                            Array{layout.shape().dims});
  for (int rank = 0; rank < layout.mesh().ranks(); ++rank) {
    size_t copy = 0;
    for (size_t axis = 0; axis < layout.placements().size(); ++axis) {
      if (std::holds_alternative<Replicate>(layout.placements()[axis])) {
        copy = copy * layout.mesh().axes()[axis].size + layout.mesh().coordinate(rank, axis);
      }
    }
    for_box(layout.piece(rank), layout.shape().dims,
            [&](int64_t from, int64_t at) { copies[copy][at] += pieces[rank].values.at(from); });
  }
  return copies;
}

} // namespace plait::test
