#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace plait {

/// Memory that is in use from one step to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
};

struct ArenaPlan {
  std::vector<int64_t> offsets; ///< Multiples of `buffer_alignment`.
  int64_t bytes = 0;
};

/// Places each block so that none overlaps another that is in use at the same time.
ArenaPlan plan_arena(std::span<Lifetime const> blocks);

} // namespace plait
