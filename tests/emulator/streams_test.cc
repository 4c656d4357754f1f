#include "fixtures.h"

#include <set>
#include <thread>

namespace plait::emulator::test {

namespace {

/// The results that `run` gives under the default schedule and some random ones.
std::set<int> results_over_seeds(std::function<int()> const &run) {
  std::set<int> results;
  for (int seed = 16; seed >= 0; --seed) {
    set_schedule_seed(seed);
    results.insert(run());
    ok(cudaDeviceSynchronize());
  }
  return results;
}

void order(cudaStream_t first, cudaStream_t second) {
  ScopedEvent const event;
  ok(cudaEventRecord(event, first));
  ok(cudaStreamWaitEvent(second, event));
}

void copy_int(void *to, void const *from, cudaStream_t stream) {
  ok(cudaMemcpyAsync(to, from, sizeof(int), cudaMemcpyDefault, stream));
}

} // namespace

TEST_CASE("a missing event gives a wrong result") {
  ScopedStream const a;
  ScopedStream const b;
  for (bool const ordered : {false, true}) {
    auto const read_after_write = [&] {
      DeviceInts const value(Ints{0});
      set_on(a, value.data, 1);
      if (ordered) {
        order(a, b);
      }
      return value.read(b).front();
    };
    auto const write_after_read = [&] {
      DeviceInts const value(Ints{1});
      DeviceInts const copy(1);
      copy_int(copy.data, value.data, a);
      if (ordered) {
        order(a, b);
      }
      set_on(b, value.data, 0);
      return copy.read(a).front();
    };
    std::set<int> const expected = ordered ? std::set{1} : std::set{0, 1};
    CHECK(results_over_seeds(read_after_write) == expected);
    CHECK(results_over_seeds(write_after_read) == expected);
    CHECK(read_after_write() == static_cast<int>(ordered));
  }
}

TEST_CASE("the default stream waits for blocking streams, and they for it") {
  for (unsigned const flags : {cudaStreamDefault, cudaStreamNonBlocking}) {
    ScopedStream const stream(flags);
    int const expected = flags == cudaStreamDefault ? 1 : 0;
    DeviceInts const first(Ints{0});
    DeviceInts const second(Ints{0});
    set_on(stream, first.data, 1);
    CHECK(first.read().front() == expected);
    set_on(nullptr, second.data, 1);
    CHECK(second.read(stream).front() == expected);
  }
}

TEST_CASE("pinned memory is copied late, and pageable memory at once") {
  ScopedStream const stream;
  DeviceInts const value(1);
  PinnedInt const pinned;
  int pageable = 1;
  Counts const before = counts();
  copy_int(value.data, &pageable, stream);
  pageable = 2;
  copy_int(pinned.data(), value.data, stream);
  CHECK(*pinned.data() == poison);
  CHECK(counts().host_waits == before.host_waits);
  ok(cudaStreamSynchronize(stream));
  CHECK(*pinned.data() == 1);
  CHECK(counts().host_waits == before.host_waits + 1);
  CHECK(counts().pageable_copies == before.pageable_copies + 1);

  copy_int(value.data, pinned.data(), stream);
  *pinned.data() = 3;
  CHECK(value.read(stream).front() == 3);
}

TEST_CASE("cudaMemcpy from pageable memory may return before the data arrives") {
  ScopedStream const stream;
  DeviceInts const value(Ints{0});
  int const one = 1;
  ok(cudaMemcpy(value.data, &one, sizeof one, cudaMemcpyHostToDevice));
  CHECK(value.read(stream).front() == 0);
  CHECK(value.read().front() == 1);
}

TEST_CASE("copies and fills keep to their ranges") {
  DeviceInts const from(counting(6));
  DeviceInts const to(6);
  ok(cudaMemsetAsync(to.data, 0, 20));
  ok(cudaMemcpy2DAsync(to.data, 12, from.data + 1, 8, 4, 2, cudaMemcpyDeviceToDevice));
  CHECK(to.read() == Ints{1, 0, 0, 3, 0, poison});

  Ints host(7);
  CHECK(cudaMemcpy(host.data(), to.data, 28, cudaMemcpyDefault) == cudaErrorInvalidValue);
  CHECK(cudaMemcpy(host.data(), to.data, 4, cudaMemcpyHostToDevice) == cudaErrorInvalidValue);
  CHECK(cudaMemcpy2DAsync(to.data, 4, from.data, 8, 8, 2, cudaMemcpyDefault) ==
        cudaErrorInvalidPitchValue);
  CHECK(cudaMemsetAsync(to.data + 1, 0, 24) == cudaErrorInvalidValue);
  CHECK(cudaMemsetAsync(host.data(), 0, 4) == cudaErrorInvalidValue);
}

TEST_CASE("allocations are counted, bounded and freed once") {
  size_t free = 0;
  size_t total = 0;
  void *data = nullptr;
  int64_t const before = counts().device_allocations;
  ok(cudaMalloc(&data, 1000));
  ok(cudaMemGetInfo(&free, &total));
  CHECK(free + 1000 == total);
  void *more = nullptr;
  CHECK(cudaMalloc(&more, free + 1) == cudaErrorMemoryAllocation);
  CHECK(counts().device_allocations == before + 1);

  cudaPointerAttributes attributes{};
  ok(cudaPointerGetAttributes(&attributes, data));
  CHECK(attributes.type == cudaMemoryTypeDevice);
  CHECK(cudaFreeHost(data) == cudaErrorInvalidValue);
  CHECK(cudaFree(static_cast<char *>(data) + 1) == cudaErrorInvalidValue);
  ok(cudaFree(data));
  CHECK(cudaFree(data) == cudaErrorInvalidValue);
}

TEST_CASE("a destroyed stream finishes its work, which cudaFree waits for") {
  bool ran = false;
  {
    DeviceInts const unrelated(1);
    cudaStream_t stale = nullptr;
    {
      ScopedStream const stream;
      enqueue(stream, [&] { ran = true; });
      stale = stream;
    }
    CHECK(cudaStreamSynchronize(stale) == cudaErrorInvalidResourceHandle);
    CHECK(!ran);
  }
  CHECK(ran);
}

TEST_CASE("events are reached in time, by waiting or by polling") {
  ScopedStream const stream;
  ScopedEvent const start;
  ScopedEvent const end;
  ScopedEvent const untimed(cudaEventDisableTiming);
  float milliseconds = -1;
  ok(cudaEventQuery(start));
  CHECK(cudaEventElapsedTime(&milliseconds, start, end) == cudaErrorInvalidResourceHandle);

  int steps = 0;
  ok(cudaEventRecord(start, stream));
  enqueue(stream, [&] { ++steps; });
  ok(cudaEventRecord(end, stream));
  enqueue(stream, [&] { ++steps; });
  ok(cudaEventRecord(untimed, stream));
  CHECK(cudaEventElapsedTime(&milliseconds, start, end) == cudaErrorNotReady);
  ok(cudaEventSynchronize(end));
  CHECK(steps == 1);
  ok(cudaEventElapsedTime(&milliseconds, start, end));
  CHECK(milliseconds >= 0);

  CHECK(cudaEventQuery(untimed) == cudaErrorNotReady);
  while (cudaStreamQuery(stream) == cudaErrorNotReady) {
  }
  CHECK(steps == 2);
  CHECK(cudaEventElapsedTime(&milliseconds, start, untimed) == cudaErrorInvalidResourceHandle);
}

TEST_CASE("streams and events belong to the device that was current") {
  int count = 0;
  ok(cudaGetDeviceCount(&count));
  CHECK(cudaSetDevice(count) == cudaErrorInvalidDevice);
  ScopedStream const first;
  ok(cudaSetDevice(1));
  ScopedStream const second;
  ScopedEvent const event;
  int elsewhere = -1;
  std::thread([&] { cudaGetDevice(&elsewhere); }).join();
  CHECK(elsewhere == 0);

  CHECK(launch(unbounded, {.stream = first}, nullptr) == cudaErrorInvalidResourceHandle);
  CHECK(cudaEventRecord(event, first) == cudaErrorInvalidResourceHandle);
  enqueue(first, [] {});
  CHECK(contains(only_report(), "cudaErrorInvalidResourceHandle"));

  DeviceInts const value(1);
  set_on(second, value.data, 4);
  order(second, first);
  ok(cudaSetDevice(0));
  CHECK(value.read(first).front() == 4);
}

TEST_CASE("host threads launch and wait at the same time") {
  Ints sums(4);
  std::vector<std::thread> threads;
  threads.reserve(sums.size());
  for (int &sum : sums) {
    threads.emplace_back([&] {
      ScopedStream const stream;
      DeviceInts const in(counting(64));
      DeviceInts const out(1);
      for (int round = 0; round < 50; ++round) {
        ok(launch(sum_blocks, {.stream = stream}, out.data, in.data));
        sum += out.read(stream).front();
      }
    });
  }
  for (std::thread &thread : threads) {
    thread.join();
  }
  CHECK(sums == Ints(4, 50 * 2016));
}

} // namespace plait::emulator::test
