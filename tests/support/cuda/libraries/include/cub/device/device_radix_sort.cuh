#pragma once

// The host twin of CUB's header of this name, which only nvcc can compile.

#include "support/cuda/libraries/radix_sort.h"

#include <type_traits>

namespace cub {

struct DeviceRadixSort { // NOLINT(misc-use-internal-linkage): clang-tidy takes .cuh for a source
  template <typename KeyT, typename ValueT, typename NumItemsT>
  // NOLINTNEXTLINE(readability-identifier-naming)
  static cudaError_t SortPairs(void *d_temp_storage, size_t &temp_storage_bytes,
                               KeyT const *d_keys_in, KeyT *d_keys_out, ValueT const *d_values_in,
                               ValueT *d_values_out, NumItemsT num_items, int begin_bit = 0,
                               int end_bit = sizeof(KeyT) * 8, cudaStream_t stream = nullptr) {
    static_assert(std::is_integral_v<KeyT>, "the twin of CUB sorts only integers");
    return plait::emulator::libraries::sort_pairs(
        d_temp_storage, temp_storage_bytes,
        {d_keys_in, d_keys_out, sizeof(KeyT), std::is_signed_v<KeyT>, d_values_in, d_values_out,
         sizeof(ValueT), alignof(ValueT), static_cast<int64_t>(num_items), begin_bit, end_bit},
        stream);
  }
};

} // namespace cub
