#include "support/cuda/libraries/radix_sort.h"

#include "support/cuda/libraries/stand_in.h"
#include "support/cuda/libraries/strided.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace plait::emulator::libraries {
namespace {

/// The bits of a key that count, as a number that sorts the same way.
uint64_t digits_of(PairSort const &sort, int64_t index) {
  static_assert(std::endian::native == std::endian::little);
  uint64_t key = 0;
  std::memcpy(&key, static_cast<char const *>(sort.keys) + index * sort.key_width, sort.key_width);
  if (sort.keys_are_signed) {
    key ^= uint64_t{1} << (8 * sort.key_width - 1);
  }
  int bits = sort.end_bit - sort.begin_bit;
  return bits == 0 ? 0 : key >> sort.begin_bit << (64 - bits);
}

void run(PairSort const &sort) {
  note_read(sort.keys, sort.items * sort.key_width);
  note_read(sort.values, sort.items * sort.value_width);
  // Equal digits fall back on the position, so the sort is stable.
  std::vector<std::pair<uint64_t, int64_t>> order(sort.items);
  for (int64_t i = 0; i < sort.items; ++i) {
    order[i] = {digits_of(sort, i), i};
  }
  std::ranges::sort(order);

  auto permute = [&](void const *from, void *to, int64_t width) {
    note_write(to, sort.items * width);
    for (int64_t i = 0; i < sort.items; ++i) {
      std::memcpy(static_cast<char *>(to) + i * width,
                  static_cast<char const *>(from) + order[i].second * width, width);
    }
  };
  permute(sort.keys, sort.sorted_keys, sort.key_width);
  permute(sort.values, sort.sorted_values, sort.value_width);
}

/// As in CUB: a second copy of both arrays, counters, and room to align each.
size_t storage_needed(PairSort const &sort) {
  return sort.items == 0 ? 1 : sort.items * (sort.key_width + sort.value_width) + 2047;
}

void check_arrays(PairSort const &sort, void *storage, size_t storage_bytes) {
  std::pair<char const *, Strided> const arrays[] = {
      {"d_keys_in", byte_range(sort.keys, sort.items * sort.key_width)},
      {"d_keys_out", byte_range(sort.sorted_keys, sort.items * sort.key_width)},
      {"d_values_in", byte_range(sort.values, sort.items * sort.value_width)},
      {"d_values_out", byte_range(sort.sorted_values, sort.items * sort.value_width)},
      {"d_temp_storage", byte_range(storage, storage_bytes)}};
  for (auto const *a = std::begin(arrays); a != std::end(arrays); ++a) {
    refuse_unless(a->second.data != nullptr, cudaErrorInvalidValue, a->first, " is null");
    for (auto const *b = std::begin(arrays); b != a; ++b) {
      refuse_unless(!overlap(a->second, b->second), cudaErrorInvalidValue, a->first, " overlaps ",
                    b->first);
    }
  }
  refuse_unless(is_aligned(sort.keys, sort.key_width) &&
                    is_aligned(sort.sorted_keys, sort.key_width) &&
                    is_aligned(sort.values, sort.value_alignment) &&
                    is_aligned(sort.sorted_values, sort.value_alignment),
                cudaErrorMisalignedAddress, "an array is less aligned than its elements");
}

} // namespace

cudaError_t sort_pairs(void *storage, size_t &storage_bytes, PairSort const &sort,
                       cudaStream_t stream) {
  return entry_point("SortPairs", [&] {
    refuse_unless(sort.items >= 0, cudaErrorInvalidValue, "the number of items is negative");
    refuse_unless(0 <= sort.begin_bit && sort.begin_bit <= sort.end_bit &&
                      sort.end_bit <= 8 * sort.key_width,
                  cudaErrorInvalidValue, "the bits from ", sort.begin_bit, " to ", sort.end_bit,
                  " do not lie in a key");
    size_t needed = storage_needed(sort);
    if (storage == nullptr) {
      storage_bytes = needed;
    } else if (sort.items > 0) {
      refuse_unless(storage_bytes >= needed, cudaErrorInvalidValue, "the storage has ",
                    storage_bytes, " bytes, but the sort needs ", needed);
      check_arrays(sort, storage, storage_bytes);
      count(&LibraryCounts::sorts);
      enqueue(stream, [sort, storage, bytes = storage_bytes] {
        scribble(storage, bytes);
        run(sort);
      });
    }
    return cudaSuccess;
  });
}

} // namespace plait::emulator::libraries
