#include "fixtures.h"
#include "support/cuda/libraries/include/cub/device/device_radix_sort.cuh"
#include "support/cuda/libraries/test_array.h"

using namespace plait::emulator::test;

namespace {

using Positions = std::vector<uint32_t>;

/// Sorts six keys, each with its position as the value.
template <class Key>
struct Sort {
  Array<Key> keys;
  Array<Key> sorted_keys{0, 0, 0, 0, 0, 0};
  Array<uint32_t> values{0, 1, 2, 3, 4, 5};
  Array<uint32_t> sorted_values{9, 9, 9, 9, 9, 9};
  Array<uint8_t> memory{std::vector<uint8_t>(4096)};

  Key *keys_out = sorted_keys.data();
  void *storage = memory.data();
  size_t bytes = 4096;
  int items = 6;

  cudaError_t run(int begin_bit = 0, int end_bit = 8 * sizeof(Key)) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys.data(), keys_out, values.data(),
                                           sorted_values.data(), items, begin_bit, end_bit);
  }
};

} // namespace

TEST_SUITE_BEGIN("cub");

TEST_CASE("the sort is stable, and keeps its inputs") {
  uint64_t const high = uint64_t{1} << 63;
  Sort<uint64_t> sort{{7, high, 3, 7, 0, 3}};
  REQUIRE(sort.run() == cudaSuccess);
  CHECK(sort.sorted_keys.read() == std::vector<uint64_t>{0, 3, 3, 7, 7, high});
  CHECK(sort.sorted_values.read() == Positions{4, 2, 5, 0, 3, 1});
  CHECK(sort.values.read() == Positions{0, 1, 2, 3, 4, 5});
  CHECK(sort.memory.read().back() == 0xff);
}

TEST_CASE("negative keys sort first") {
  Sort<int32_t> sort{{1, -1, INT32_MAX, 0, INT32_MIN, -2}};
  REQUIRE(sort.run() == cudaSuccess);
  CHECK(sort.sorted_values.read() == Positions{4, 5, 1, 3, 0, 2});
}

TEST_CASE("only the chosen bits of a key order it") {
  Sort<uint32_t> sort{{0x12f, 0x910, 0x020, 0x30f, 0x011, 0xf00}};
  REQUIRE(sort.run(4, 8) == cudaSuccess);
  CHECK(sort.sorted_keys.read() == Positions{0x30f, 0xf00, 0x910, 0x011, 0x12f, 0x020});
  REQUIRE(sort.run(4, 4) == cudaSuccess);
  CHECK(sort.sorted_values.read() == Positions{0, 1, 2, 3, 4, 5});
}

TEST_CASE("a call without storage only says how much the sort needs") {
  Sort<uint32_t> sort{{5, 4, 3, 2, 1, 0}};
  sort.storage = nullptr;
  sort.bytes = 0;
  REQUIRE(sort.run() == cudaSuccess);
  CHECK(sort.sorted_values.read() == Positions(6, 9));

  sort.storage = sort.memory.data() + 1;
  REQUIRE(sort.run() == cudaSuccess);
  CHECK(sort.sorted_values.read() == Positions{5, 4, 3, 2, 1, 0});

  --sort.bytes;
  CHECK(sort.run() == cudaErrorInvalidValue);
  CHECK(contains(only_report(), "but the sort needs"));
}

TEST_CASE("misuses of the sort are refused") {
  Sort<uint32_t> sort{{5, 4, 3, 2, 1, 0}};
  SUBCASE("in place") {
    sort.keys_out = sort.keys.data();
    CHECK(sort.run() == cudaErrorInvalidValue);
    CHECK(contains(only_report(), "d_keys_out overlaps d_keys_in"));
  }
  SUBCASE("into its own storage") {
    sort.keys_out = static_cast<uint32_t *>(sort.storage) + 100;
    CHECK(sort.run() == cudaErrorInvalidValue);
    CHECK(contains(only_report(), "d_temp_storage overlaps d_keys_out"));
  }
  SUBCASE("bits beyond the key") {
    CHECK(sort.run(0, 33) == cudaErrorInvalidValue);
    CHECK(contains(only_report(), "do not lie in a key"));
  }
  SUBCASE("more items than the arrays hold") {
    sort.items = 7;
    CHECK(sort.run() == cudaSuccess);
    CHECK(contains(only_report(), "out of bounds"));
  }
}

TEST_SUITE_END();
