#include "fixtures.h"

#include <algorithm>

namespace plait::emulator::test {

namespace {

Ints result_of(Kernel kernel, Launch const &how, size_t count, Ints const &input = {}, int n = 0) {
  DeviceInts const in(input);
  DeviceInts const out(Ints(count, 0));
  ok(launch(kernel, how, out.data, in.data, n));
  return out.read();
}

} // namespace

TEST_CASE("a grid-stride loop reaches every element") {
  Ints expected = counting(1001);
  expected.erase(expected.begin());
  CHECK(result_of(add_one, {3, 100}, 1000, counting(1000), 1000) == expected);
  CHECK(result_of(add_one_in_packs, {2, 32}, 1000, counting(1000), 1000) == expected);
}

TEST_CASE("each thread has its own position in three dimensions") {
  Ints const positions = result_of(write_position, {{2, 3, 4}, {5, 6, 7}}, 5040);
  CHECK(std::ranges::adjacent_find(positions, std::greater_equal()) == positions.end());
  CHECK(positions[4] == 4);
  CHECK(positions[5] == 10);
  CHECK(positions[210] == 1000);
  CHECK(positions.back() == 321654);
}

TEST_CASE("blocks reduce through shuffles and shared memory") {
  CHECK(result_of(sum_blocks, {2, 32}, 2, counting(64)) == Ints{496, 1520});
  CHECK(result_of(sum_blocks, {2, 1024}, 2, counting(2048)) == Ints{523776, 1572352});
}

TEST_CASE("a fence and an atomic hand results from block to block") {
  CHECK(result_of(sum_grid, {3, 64}, 4, counting(192)).front() == 191 * 192 / 2);
}

TEST_CASE("a warp barrier orders its lanes' accesses") {
  Ints const values = result_of(rotate_in_warp, {1, 96}, 96, {}, 3);
  for (int t = 0; t < 96; ++t) {
    CHECK(values[t] == t / 32 * 32 + (t + 3) % 32);
  }
}

TEST_CASE("shuffles and votes give what the programming guide says") {
  // Thread 45 is lane 13 of the second warp, and lane 5 of its group of 8.
  CHECK(result_of(use_collectives, {}, 21, {}, 45) ==
        Ints{35, 43, 43, 45, 47, 45, 37, 45, 89, 47, 0xF, 1, 0, 1, 0, 0xF000, 22, 1, 0, 0, 1});
}

TEST_CASE("parts of a warp shuffle independently") {
  CHECK(result_of(sum_in_teams, {1, {4, 3}}, 3) == Ints{6, 12, 18});
  CHECK(result_of(sum_in_teams, {1, {16, 3}}, 3) == Ints{120, 240, 360});
}

TEST_CASE("atomics combine every thread's value") {
  CHECK(result_of(use_atomics, {2, 50}, 8) == Ints{4950, -94, 99, 15, 1, 7, 198, 2});
}

TEST_CASE("arithmetic gives what the device's does") {
  CHECK(result_of(use_arithmetic, {1, 1}, 21) == Ints{5,    4,   32,  31,  3,   5,    0x3F800000,
                                                      -3,   4,   1,   1,   866, -500, 2718,
                                                      2303, 500, 841, 125, 0,   2048, 260});
}

TEST_CASE("shared words and padding are not mistaken for bugs") {
  CHECK(result_of(write_own_bytes, {2, 6}, 3) == Ints(3, 0x01010101));
  CHECK(result_of(copy_padded_struct, {1, 4}, 4) == Ints{1, 0, 3, 2});
}

TEST_CASE("dynamic shared memory above 48 KB needs opting in") {
  int const n = 13000;
  Launch const how{.shared_bytes = n * sizeof(int)};
  auto const allow = [](int bytes) {
    return cudaFuncSetAttribute(reinterpret_cast<void const *>(reverse_in_dynamic_shared),
                                cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  };
  CHECK(launch(reverse_in_dynamic_shared, how, nullptr) == cudaErrorInvalidValue);
  CHECK(allow(228 << 10) == cudaErrorInvalidValue);
  ok(allow(64 << 10));
  Ints expected = counting(n);
  std::ranges::reverse(expected);
  CHECK(result_of(reverse_in_dynamic_shared, how, n, counting(n), n) == expected);
}

TEST_CASE("arguments are copied at the launch, up to CUDA's limit") {
  DeviceInts const out(1);
  ok(launch_with_16_kb(out.data, 7));
  CHECK(out.read() == Ints{7});
  CHECK(launch_with_32_kb(out.data, 8) == cudaErrorInvalidValue);
}

TEST_CASE("a launch beyond CUDA's limits is refused") {
  for (Launch const &how :
       {Launch{0, 1}, Launch{1, 0}, Launch{1, 1025}, Launch{1, {32, 33}}, Launch{1, {1, 1, 65}},
        Launch{{1, 65536}, 1}, Launch{{1, 1, 65536}, 1}, Launch{1U << 31, 1}}) {
    CHECK(launch(unbounded, how, nullptr) == cudaErrorInvalidConfiguration);
  }
  CHECK(cudaPeekAtLastError() == cudaErrorInvalidConfiguration);
  CHECK(cudaGetLastError() == cudaErrorInvalidConfiguration);
  CHECK(cudaGetLastError() == cudaSuccess);

  CHECK(launch(bounded_by_96, {1, 97}, nullptr) == cudaErrorInvalidValue);
  CHECK(launch(bounded_by_96, {1, {32, 4}}, nullptr) == cudaErrorInvalidValue);
  ok(launch(bounded_by_96, {1, 96}, nullptr));
  ok(launch(unbounded, {1, 1024}, nullptr));
  ok(launch(unbounded, {{1, 65535}, 1}, nullptr));
  ok(cudaDeviceSynchronize());
}

} // namespace plait::emulator::test
