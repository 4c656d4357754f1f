#pragma once

#include <functional>

#include <cuda_runtime_api.h>

#include "plait/kernels/device.h"

// The tests' own use of CUDA's runtime, which is the emulator's unless they run on a GPU.

namespace plait::test {

/// Throws unless the call succeeded. The message holds what the emulator has reported.
void check_cuda(cudaError_t status);

/// Fails the test with each message that the emulator has reported since it was last asked.
void check_no_reports();

cudaStream_t handle_of(Stream stream);

/// A stream as a program that uses CUDA itself would make it: it waits for the default stream.
class CallersStream {
public:
  explicit CallersStream(DeviceId device);

  Stream get() const { return {device_, handle_.get()}; }
  void synchronize() const;

private:
  DeviceId device_;
  std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)> handle_;
};

/// Calls that were captured as a CUDA graph. Capturing throws if they wait or take memory.
class Graph {
public:
  /// Runs nothing. What `calls` queue on the device's main stream, not the one given, is lost.
  Graph(Device const &device, std::function<void(Stream)> const &calls);

  /// Runs the graph and waits for it.
  void replay() const;

private:
  CallersStream stream_;
  std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)> executable_;
};

} // namespace plait::test
