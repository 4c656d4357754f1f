#pragma once

#include "support/cuda/host/streams.h"

#include <map>
#include <thread>

namespace plait::emulator {

/// For each stream of a capture, how many of its pieces of work come before some point.
using CapturedPoint = std::map<Stream const *, size_t>;

/// A graph being recorded from one stream, and from those that have waited for it since.
struct Capture : std::enable_shared_from_this<Capture> {
  void record(Stream &stream, Work work);

  /// `stream` waits for a point of this capture, and so becomes part of it.
  void join(Stream &stream, CapturedPoint const &point);

  /// Spoils the capture and fails the running call.
  [[noreturn]] void invalidate(cudaError_t status);

  Stream *origin = nullptr;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::thread::id thread = std::this_thread::get_id();
  bool invalidated = false;
  bool ended = false;
  std::map<std::shared_ptr<Stream>, CapturedPoint> members;
  /// In the order of recording, which is one order that the graph may run in.
  std::vector<Work> nodes;
};

/// Each of these invalidates the captures that forbid what is being done, and then fails the call.

/// Allocating, freeing or waiting, which a graph would not repeat.
void forbid_unsafe_call_in_capture();
void forbid_device_wait_in_capture(int device);
void forbid_default_stream_in_capture(int device);
void forbid_stream_wait_in_capture(Stream const &stream);

} // namespace plait::emulator
