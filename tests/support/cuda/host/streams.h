#pragma once

#include "support/cuda/host/handles.h"

#include <deque>
#include <functional>
#include <memory>
#include <vector>

/// Streams are lazy: their work runs only when the host waits, and then in an order that CUDA
/// allows but a careless program does not expect. Callers hold the runtime's lock.
namespace plait::emulator {

struct Capture;
struct Stream;

using Work = std::function<void()>;

/// Reached once a stream has run so many steps. One without a stream has been reached.
struct Point {
  std::shared_ptr<Stream> stream;
  uint64_t steps = 0;

  bool reached() const;
};

struct Step {
  std::vector<Point> after;
  Work work;       ///< Empty if the step only waits.
  uint64_t serial; ///< In the order of queueing, over all streams.
};

struct Stream : std::enable_shared_from_this<Stream> {
  Stream(int device_index, unsigned creation_flags) : device(device_index), flags(creation_flags) {}

  bool is_default() const;
  /// Whether it and its device's default stream wait for each other.
  bool is_blocking() const { return (flags & cudaStreamNonBlocking) == 0; }
  Point end() { return {shared_from_this(), steps_run + steps.size()}; }

  int device;
  unsigned flags;
  std::deque<Step> steps;
  uint64_t steps_run = 0;
  std::shared_ptr<Capture> capture;
};

using StreamHandles = Handles<cudaStream_t, Stream>;

/// Null means the default stream of the current device.
Stream &find_stream(cudaStream_t handle);

/// Queues work, or records it if the stream is being captured.
void submit(Stream &stream, Work work, std::vector<Point> after = {});

/// What a wait for the stream waits for: for a default stream, the blocking streams too.
std::vector<Point> ends_of(Stream &stream);
std::vector<Point> ends_of_device(int device);

/// The host waits.
void run_until(std::vector<Point> const &points);

/// The host asks, and is refused if they are not reached. One step then runs, so that polling ends.
void poll(std::vector<Point> const &points);

/// The device of the work that is running.
int running_device();

} // namespace plait::emulator
