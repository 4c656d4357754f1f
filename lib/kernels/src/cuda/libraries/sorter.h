#pragma once

#include "memory/scratch.h"

namespace plait::cuda {

/// A stable sort by key, in the workspace, through CUB.
class Sorter {
public:
  struct Pairs {
    uint64_t *keys;
    uint32_t *values;
  };

  Sorter() = default;

  /// Throws Unsupported from 2^31 pairs on.
  Sorter(size_t &workspace, int64_t max_count, uint64_t max_key);

  /// Where the caller writes what is to be sorted.
  Pairs unsorted(CallContext const &context) const {
    return {keys_[0].in(context), values_[0].in(context)};
  }

  Pairs sort(CallContext const &context, int64_t count) const;

private:
  int key_bits_ = 0;
  std::array<Scratch<uint64_t>, 2> keys_;
  std::array<Scratch<uint32_t>, 2> values_;
  Scratch<> spare_;
};

} // namespace plait::cuda
