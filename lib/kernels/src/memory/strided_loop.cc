#include "memory/strided_loop.h"

namespace plait {

StridedLoop::StridedLoop(Dims const &dims, DimOrder order, std::initializer_list<Dims> strides) {
  for (int depth = dims.rank() - 1; depth >= 0; --depth) {
    int const dim = order[depth];
    size_ *= dims[dim];
    if (dims[dim] == 1) {
      continue;
    }
    Level level{.size = dims[dim]};
    bool continues = depth_ > 0;
    for (size_t operand = 0; operand < strides.size(); ++operand) {
      level.strides[operand] = strides.begin()[operand][dim];
      continues = continues && level.strides[operand] ==
                                   levels_[depth_ - 1].strides[operand] * levels_[depth_ - 1].size;
    }
    if (continues) {
      levels_[depth_ - 1].size *= level.size;
    } else {
      levels_[depth_++] = level;
    }
  }
}

Dims broadcast_strides(Dims const &dims, DimOrder order, int rank) {
  Dims const dense = strides_of(dims, order);
  Dims strides = Dims::filled(rank - dims.rank(), 0);
  for (int dim = 0; dim < dims.rank(); ++dim) {
    strides.push_back(dims[dim] == 1 ? 0 : dense[dim]);
  }
  return strides;
}

DimOrder trailing_order(DimOrder order, int rank, int trailing) {
  Dims kept;
  for (int depth = 0; depth < rank; ++depth) {
    if (int const dim = order[depth] - (rank - trailing); dim >= 0) {
      kept.push_back(dim);
    }
  }
  return DimOrder{kept};
}

} // namespace plait
