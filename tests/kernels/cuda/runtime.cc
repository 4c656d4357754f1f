#include "kernels/cuda/runtime.h"

#include <stdexcept>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#if PLAIT_EMULATED
#include "support/cuda/emulator.h"
#endif

namespace plait::test {
namespace {

using GraphHandle = std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>;

/// Captures a stream until `end`, or until an exception leaves the scope.
class Capture {
public:
  explicit Capture(Stream stream) : stream_(handle_of(stream)) {
    check_cuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
  }
  Capture(Capture const &) = delete;
  Capture &operator=(Capture const &) = delete;

  ~Capture() {
    cudaGraph_t graph = nullptr;
    if (stream_ != nullptr && cudaStreamEndCapture(stream_, &graph) == cudaSuccess) {
      cudaGraphDestroy(graph);
    }
  }

  GraphHandle end() {
    cudaGraph_t graph = nullptr;
    check_cuda(cudaStreamEndCapture(std::exchange(stream_, nullptr), &graph));
    return {graph, cudaGraphDestroy};
  }

private:
  cudaStream_t stream_;
};

std::vector<std::string> take_reports() {
#if PLAIT_EMULATED
  return emulator::take_reports();
#else
  return {};
#endif
}

/// Capture refuses waits and cudaMalloc, but lets cudaMallocAsync and pageable copies through.
GraphHandle capture_plain_work(Stream stream, std::function<void(Stream)> const &calls) {
  Capture capture{stream};
#if PLAIT_EMULATED
  emulator::Counts const before = emulator::counts();
  calls(stream);
  emulator::Counts const after = emulator::counts();
  CHECK(after.device_allocations == before.device_allocations);
  CHECK(after.pageable_copies == before.pageable_copies);
  CHECK(after.host_waits == before.host_waits);
  return capture.end();
#else
  calls(stream);
  GraphHandle graph = capture.end();
  size_t count = 0;
  check_cuda(cudaGraphGetNodes(graph.get(), nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) {
    check_cuda(cudaGraphGetNodes(graph.get(), nodes.data(), &count));
  }
  for (cudaGraphNode_t node : nodes) {
    cudaGraphNodeType type{};
    check_cuda(cudaGraphNodeGetType(node, &type));
    CHECK(type != cudaGraphNodeTypeMemAlloc);
  }
  return graph;
#endif
}

} // namespace

void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) {
    std::string message = std::string{"CUDA: "} + cudaGetErrorString(status);
    for (std::string const &report : take_reports()) {
      message += "\n" + report;
    }
    throw std::runtime_error{message};
  }
}

void check_no_reports() {
  for (std::string const &report : take_reports()) {
    FAIL_CHECK(report);
  }
}

cudaStream_t handle_of(Stream stream) {
  return static_cast<cudaStream_t>(stream.handle);
}

CallersStream::CallersStream(DeviceId device)
    : device_(device), handle_(nullptr, cudaStreamDestroy) {
  int current = 0;
  cudaStream_t stream = nullptr;
  check_cuda(cudaGetDevice(&current));
  check_cuda(cudaSetDevice(device.index));
  check_cuda(cudaStreamCreate(&stream));
  handle_.reset(stream);
  check_cuda(cudaSetDevice(current));
}

void CallersStream::synchronize() const {
  check_cuda(cudaStreamSynchronize(handle_.get()));
}

Graph::Graph(Device const &device, std::function<void(Stream)> const &calls)
    : stream_(device.id()), executable_(nullptr, cudaGraphExecDestroy) {
  GraphHandle const graph = [&] {
    Capture const discarded{device.stream()};
    return capture_plain_work(stream_.get(), calls);
  }();
  cudaGraphExec_t executable = nullptr;
  check_cuda(cudaGraphInstantiate(&executable, graph.get(), 0));
  executable_.reset(executable);
}

void Graph::replay() const {
  check_cuda(cudaGraphLaunch(executable_.get(), handle_of(stream_.get())));
  stream_.synchronize();
}

} // namespace plait::test
