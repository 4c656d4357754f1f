#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace plait::emulator::libraries {

/// A call of CUB's sort, with the types erased to keep its twin's header light.
struct PairSort {
  void const *keys;
  void *sorted_keys;
  int64_t key_width;
  bool keys_are_signed;
  void const *values;
  void *sorted_values;
  int64_t value_width;
  int64_t value_alignment;
  int64_t items;
  int begin_bit;
  int end_bit;
};

/// With no `storage`, only sets `storage_bytes`.
cudaError_t sort_pairs(void *storage, size_t &storage_bytes, PairSort const &sort,
                       cudaStream_t stream);

} // namespace plait::emulator::libraries
