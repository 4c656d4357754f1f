#include "fixtures.h"

namespace plait::emulator::test {

namespace {

void begin_capture(cudaStream_t stream) {
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

cudaStreamCaptureStatus status_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  ok(cudaStreamIsCapturing(stream, &status));
  return status;
}

struct CapturedGraph : Scoped<cudaGraphExec_t, cudaGraphExecDestroy> {
  explicit CapturedGraph(cudaStream_t stream) {
    cudaGraph_t graph = nullptr;
    ok(cudaStreamEndCapture(stream, &graph));
    ok(cudaGraphInstantiate(&handle, graph));
    ok(cudaGraphDestroy(graph));
  }
};

} // namespace

TEST_CASE("captured work runs at each launch of its graph, and not before") {
  ScopedStream const stream;
  DeviceInts const value(Ints{0});
  int calls = 0;
  begin_capture(stream);
  CHECK(status_of(stream) == cudaStreamCaptureStatusActive);
  ok(launch(add_one, {.stream = stream}, value.data, value.data, 1));
  enqueue(stream, [&] { ++calls; });
  CapturedGraph const graph(stream);
  CHECK(status_of(stream) == cudaStreamCaptureStatusNone);
  CHECK(value.read(stream).front() == 0);

  ok(cudaGraphLaunch(graph, stream));
  ok(cudaGraphLaunch(graph, stream));
  CHECK(value.read(stream).front() == 2);
  CHECK(calls == 2);
}

TEST_CASE("a stream that a capture forks must be joined again") {
  ScopedStream const stream;
  ScopedStream const side;
  ScopedEvent const event;
  DeviceInts const value(Ints{0});
  auto const fork = [&] {
    begin_capture(stream);
    ok(cudaEventRecord(event, stream));
    ok(cudaStreamWaitEvent(side, event));
    set_on(side, value.data, 1);
  };
  fork();
  cudaGraph_t unjoined = nullptr;
  CHECK(cudaStreamEndCapture(stream, &unjoined) == cudaErrorStreamCaptureUnjoined);

  fork();
  ok(cudaEventRecord(event, side));
  ok(cudaStreamWaitEvent(stream, event));
  CapturedGraph const graph(stream);
  ok(cudaGraphLaunch(graph, stream));
  CHECK(value.read(stream).front() == 1);
}

TEST_CASE("what a graph cannot repeat invalidates the capture") {
  ScopedStream const stream;
  ScopedEvent const earlier;
  DeviceInts const value(1);
  ok(cudaEventRecord(earlier, stream));
  int pageable = 0;
  void *data = nullptr;
  std::function<cudaError_t()> const calls[] = {
      [&] { return cudaStreamSynchronize(stream); },
      [&] { return cudaStreamQuery(stream); },
      [&] { return cudaDeviceSynchronize(); },
      [&] { return cudaEventSynchronize(earlier); },
      [&] { return cudaStreamWaitEvent(stream, earlier); },
      [&] { return cudaMalloc(&data, 4); },
      [&] { return cudaMallocHost(&data, 4); },
      [&] { return cudaFree(value.data); },
      [&] { return launch(unbounded, {}, nullptr); },
      [&] { return cudaMemcpy(&pageable, value.data, 4, cudaMemcpyDefault); },
      [&] { return cudaMemcpyAsync(value.data, &pageable, 4, cudaMemcpyDefault, stream); }};
  for (auto const &call : calls) {
    CAPTURE(&call - calls);
    begin_capture(stream);
    CHECK(call() != cudaSuccess);
    CHECK(status_of(stream) == cudaStreamCaptureStatusInvalidated);
    CHECK(launch(unbounded, {.stream = stream}, nullptr) == cudaErrorStreamCaptureInvalidated);
    cudaGraph_t graph = nullptr;
    CHECK(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
  }
  CHECK(contains(only_report(), "pageable memory is captured"));
  CHECK(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal) ==
        cudaErrorStreamCaptureUnsupported);
}

TEST_CASE("a graph that outlives its memory is reported") {
  ScopedStream const stream;
  void *data = nullptr;
  ok(cudaMalloc(&data, 4));
  begin_capture(stream);
  ok(cudaMemsetAsync(data, 0, 4, stream));
  CapturedGraph const graph(stream);
  ok(cudaFree(data));
  ok(cudaGraphLaunch(graph, stream));
  CHECK(contains(only_report(), "memory that was freed"));
}

} // namespace plait::emulator::test
