#include "fixtures.h"
#include "support/cuda/device/asan.h"

#include <sys/wait.h>

#include <csignal>
#include <cstdlib>

namespace plait::emulator::test {

namespace {

/// Launches two blocks on ample, zeroed memory.
void launch_on_zeros(Kernel kernel, int n = 0) {
  DeviceInts const in(Ints(512, 0));
  DeviceInts const out(Ints(512, 0));
  ok(launch(kernel, {2, 64}, out.data, in.data, n));
}

void check_report(std::string const &part) {
  std::string const message = only_report();
  CHECK_MESSAGE(contains(message, part), message);
}

void check_reported(Kernel kernel, std::string const &part) {
  launch_on_zeros(kernel);
  check_report(part);
}

/// For bugs that the emulator reports in one build and a sanitizer stops at in the other.
void check_caught(std::function<void()> const &bug, std::string const &by_emulator,
                  std::string const &by_sanitizer) {
  if (!with_asan) {
    bug();
    check_report(by_emulator);
    return;
  }
  Ending const ending = run_apart([&] {
    bug();
    cudaDeviceSynchronize();
  });
  CHECK(ending.status != 0);
  CHECK_MESSAGE(contains(ending.errors, by_sanitizer), ending.errors);
}

void check_out_of_bounds(std::function<void()> const &bug, std::string const &space) {
  check_caught(bug, "out of bounds of " + space, "use-after-poison");
}

} // namespace

TEST_CASE("a diverged barrier is reported") {
  check_reported(barrier_in_branch, "diverged barrier: only 40 of 64 threads");
  check_reported(two_barriers, "diverged barrier: threads wait at");
}

TEST_CASE("a wrong lane mask is reported") {
  check_reported(mask_without_caller, "leaves out the calling lane");
  check_reported(mask_with_absent_lane, "not every lane of 0xffffffff");
  check_reported(masks_disagree, "not every lane of 0xffffffff");
  check_reported(bad_shuffle_width, "has width 12");

  DeviceInts const out(2);
  ok(launch(uses_lane_outside_mask, {}, out.data));
  CHECK(out.read() == Ints{7, poison});
}

TEST_CASE("a report names the thread and the kernel, and the next kernel runs as usual") {
  launch_on_zeros(trap);
  std::string const message = only_report();
  CHECK(contains(message, "wrong_kernels.cu:"));
  CHECK(contains(message, "thread (5, 0, 0) of block (1, 0, 0)"));
  CHECK(contains(message, "trap_kernel"));

  DeviceInts const in(counting(64));
  DeviceInts const out(1);
  ok(launch(sum_blocks, {}, out.data, in.data));
  CHECK(out.read() == Ints{2016});
}

TEST_CASE("a missing barrier is reported, or gives a wrong result") {
  for (Kernel const kernel : {no_barrier_before_read, no_barrier_before_reuse}) {
    DeviceInts const out(64);
    ok(launch(kernel, {}, out.data, nullptr, 99));
    if (with_asan) {
      Ints const values = out.read();
      CHECK(Ints(values.begin() + 2, values.begin() + 4) != Ints{3, 2});
    } else {
      check_report("race on shared memory");
    }
  }
}

TEST_CASE("a race that happens to give the right result is reported" * doctest::skip(with_asan)) {
  check_reported(no_warp_barrier, "race on shared memory with a write by thread 30");
  check_reported(no_barrier_after_atomics, "race on shared memory with a write by thread 63");
  check_reported(count_without_atomic, "race on global memory with a write by thread 0");
  check_reported(blocks_write_one_place, "race on global memory with a write by another block");
  check_reported(shift_in_place, "race on global memory with a read by another block");
  check_reported(sum_grid_without_fence, "race on global memory with a write by another block");
}

TEST_CASE("races are told from right code after the stamps run out" * doctest::skip(with_asan)) {
  // A block of 513 threads takes rows of 1,024 stamps, and each warp barrier takes a row.
  DeviceInts const out(32);
  ok(launch(spend_stamps, {1, 513}, out.data, nullptr, 1 << 17));
  CHECK(out.read().front() == 512);
  check_reported(blocks_write_one_place, "race on global memory");
}

TEST_CASE("uninitialised memory is reported, or reads as poison") {
  DeviceInts const fresh(128);
  CHECK(fresh.read() == Ints(128, poison));
  DeviceInts const out(128);
  if (with_asan) {
    ok(launch(reads_stale_shared, {}, out.data, nullptr, 1));
    CHECK(out.read().front() == poison);
    return;
  }
  ok(launch(add_one, {}, out.data, fresh.data, 1));
  check_report("uninitialised global memory");

  ok(cudaMemset(out.data, 0, sizeof(int)));
  ok(cudaMemcpy(out.data, fresh.data, sizeof(int), cudaMemcpyDeviceToDevice));
  ok(launch(add_one, {}, out.data, out.data, 1));
  check_report("uninitialised global memory");

  check_reported(reads_stale_shared, "uninitialised shared memory");
}

TEST_CASE("an access out of bounds is caught") {
  DeviceInts const small(counting(63));
  DeviceInts const large(counting(128));
  check_out_of_bounds([&] { launch(add_one, {}, small.data, large.data, 64); }, "global");
  check_out_of_bounds([&] { launch(add_one, {}, large.data, small.data - 1, 1); }, "global");
  check_caught([&] { launch(add_one_in_packs, {}, large.data, small.data, 64); },
               "out of bounds of global", "AddressSanitizer");
  check_out_of_bounds([] { launch_on_zeros(overruns_shared); }, "shared");
  check_out_of_bounds(
      [&] { launch(reverse_in_dynamic_shared, {.shared_bytes = 32}, small.data, large.data, 9); },
      "shared");
}

TEST_CASE("a use after cudaFree is caught") {
  int *const stale = DeviceInts(64).data;
  DeviceInts const next(64);
  check_out_of_bounds([&] { launch(fill, {}, stale); }, "global");
}

TEST_CASE("a misaligned access is caught") {
  for (Kernel const kernel : {misaligned_pair, misaligned_quad}) {
    check_caught([&] { launch_on_zeros(kernel); }, "misaligned address", "misaligned address");
  }
}

TEST_CASE("a kernel may use pinned memory, but no other of the host's" * doctest::skip(with_asan)) {
  PinnedInt const pinned;
  set_on(nullptr, pinned.data(), 3);
  ok(cudaDeviceSynchronize());
  CHECK(*pinned.data() == 3);

  int on_stack = 0;
  static int in_program = 0;
  Ints on_heap(1);
  for (int *const pointer : {&on_stack, &in_program, on_heap.data()}) {
    set_on(nullptr, pointer, 1);
    check_report("a host pointer");
  }
}

TEST_CASE("another device's memory is reported" * doctest::skip(with_asan)) {
  ok(cudaSetDevice(1));
  DeviceInts const other(1);
  ok(cudaSetDevice(0));
  set_on(nullptr, other.data, 1);
  check_report("another device's memory");
}

TEST_CASE("the host cannot read device memory") {
  DeviceInts const values(counting(4));
  Ending const ending = run_apart([&] { std::_Exit(*values.data); });
  REQUIRE(WIFSIGNALED(ending.status));
  CHECK(WTERMSIG(ending.status) == SIGSEGV);
}

TEST_CASE("a report that nobody takes fails the program") {
  Ending const ending = run_apart([] {
    report("planted");
    std::exit(EXIT_SUCCESS);
  });
  CHECK(ending.status != 0);
  CHECK(contains(ending.errors, "CUDA emulator: failing because of 1 report"));
}

TEST_CASE("a library's work is held to device memory") {
  DeviceInts const values(4);
  int on_host = 0;
  enqueue(nullptr, [&] { note_read(values.data + 1, 4 * sizeof(int)); });
  check_report("reads 16 bytes out of bounds");
  enqueue(nullptr, [&] { note_write(&on_host, sizeof on_host); });
  check_report("writes 4 bytes of host memory");

  enqueue(nullptr, [&] {
    note_write(values.data, sizeof(int));
    values.data[0] = 5;
  });
  ok(launch(add_one, {}, values.data, values.data, 1));
  CHECK(values.read().front() == 6);
}

} // namespace plait::emulator::test
