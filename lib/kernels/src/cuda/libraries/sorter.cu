#include "cuda/libraries/sorter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include <cub/device/device_radix_sort.cuh>

#include "cuda/runtime.h"
#include "plait/op-attrs/error.h"

namespace plait::cuda {
namespace {

/// With no `spare` memory, it only says how much it needs.
void sort_pairs(void *spare, size_t &spare_bytes, Sorter::Pairs from, Sorter::Pairs to,
                int64_t count, int key_bits, cudaStream_t stream) {
  check(cub::DeviceRadixSort::SortPairs(spare, spare_bytes, from.keys, to.keys, from.values,
                                        to.values, static_cast<int>(count), 0, key_bits, stream),
        "sort");
}

} // namespace

Sorter::Sorter(size_t &workspace, int64_t max_count, uint64_t max_key)
    : key_bits_(std::max(static_cast<int>(std::bit_width(max_key)), 1)),
      keys_{Scratch<uint64_t>{workspace, max_count}, {workspace, max_count}},
      values_{Scratch<uint32_t>{workspace, max_count}, {workspace, max_count}} {
  if (!std::in_range<int>(max_count)) {
    throw Unsupported("it sorts " + std::to_string(max_count) +
                      " elements on a GPU, where the limit is 2^31 - 1");
  }
  size_t spare_bytes = 0;
  sort_pairs(nullptr, spare_bytes, {}, {}, max_count, key_bits_, nullptr);
  spare_ = {workspace, static_cast<int64_t>(spare_bytes)};
}

Sorter::Pairs Sorter::sort(CallContext const &context, int64_t count) const {
  Pairs const sorted{keys_[1].in(context), values_[1].in(context)};
  std::span<std::byte> const spare = spare_.all_in(context);
  size_t spare_bytes = spare.size();
  sort_pairs(spare.data(), spare_bytes, unsorted(context), sorted, count, key_bits_,
             native(context.stream));
  return sorted;
}

} // namespace plait::cuda
