// The runtime API's streams and events.

#include "support/cuda/host/capture.h"

#include <chrono>

using namespace plait::emulator;

namespace {

using Time = std::chrono::steady_clock::time_point;

struct Event {
  int device = 0;
  bool timed = false;
  Point point;
  /// Written when the point is reached. Null until the event is recorded.
  std::shared_ptr<Time> time;
  /// These take the place of the two above if it was last recorded in a capture.
  std::shared_ptr<Capture> capture;
  CapturedPoint captured_point;
};

using EventHandles = Handles<cudaEvent_t, Event>;

/// The host cannot wait for, or ask about, a point in a graph.
Event const &uncaptured_event(cudaEvent_t handle) {
  Event const &event = *EventHandles::get(handle);
  if (event.capture) {
    event.capture->invalidate(cudaErrorCapturedEvent);
  }
  forbid_unsafe_call_in_capture();
  return event;
}

} // namespace

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *handle, unsigned flags) {
  return api_call([&] {
    refuse_unless(flags <= cudaStreamNonBlocking, cudaErrorInvalidValue);
    *handle = StreamHandles::add(std::make_shared<Stream>(current_device, flags));
  });
}

cudaError_t cudaStreamCreate(cudaStream_t *handle) {
  return cudaStreamCreateWithFlags(handle, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return api_call([&] { StreamHandles::remove(handle); });
}

cudaError_t cudaStreamGetDevice(cudaStream_t handle, int *device) {
  return api_call([&] { *device = find_stream(handle).device; });
}

cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned *flags) {
  return api_call([&] { *flags = find_stream(handle).flags; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return api_call([&] {
    Stream &stream = find_stream(handle);
    forbid_stream_wait_in_capture(stream);
    run_until(ends_of(stream));
    refuse_after_report();
  });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return api_call([&] {
    Stream &stream = find_stream(handle);
    forbid_stream_wait_in_capture(stream);
    poll(ends_of(stream));
  });
}

cudaError_t cudaDeviceSynchronize() {
  return api_call([&] {
    forbid_device_wait_in_capture(current_device);
    run_until(ends_of_device(current_device));
    refuse_after_report();
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event_handle, unsigned flags) {
  return api_call([&] {
    refuse_unless(flags == cudaEventWaitDefault, cudaErrorNotSupported);
    Stream &stream = find_stream(handle);
    Event const &event = *EventHandles::get(event_handle);
    if (event.capture) {
      refuse_unless(!event.capture->ended, cudaErrorInvalidValue);
      event.capture->join(stream, event.captured_point);
    } else if (!stream.capture) {
      submit(stream, {}, {event.point});
    } else if (event.time) {
      stream.capture->invalidate(cudaErrorStreamCaptureIsolation);
    }
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *handle, unsigned flags) {
  return api_call([&] {
    refuse_unless((flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)) == 0,
                  cudaErrorInvalidValue);
    bool const timed = (flags & cudaEventDisableTiming) == 0;
    *handle = EventHandles::add(std::make_shared<Event>(Event{current_device, timed}));
  });
}

cudaError_t cudaEventCreate(cudaEvent_t *handle) {
  return cudaEventCreateWithFlags(handle, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  return api_call([&] { EventHandles::remove(handle); });
}

cudaError_t cudaEventRecord(cudaEvent_t event_handle, cudaStream_t handle) {
  return api_call([&] {
    Stream &stream = find_stream(handle);
    Event &event = *EventHandles::get(event_handle);
    refuse_unless(event.device == stream.device, cudaErrorInvalidResourceHandle);
    event.capture = stream.capture;
    if (stream.capture) {
      event.captured_point = stream.capture->members[stream.shared_from_this()];
      return;
    }
    auto const time = std::make_shared<Time>();
    submit(stream, [time] { *time = std::chrono::steady_clock::now(); });
    event.time = time;
    event.point = stream.end();
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return api_call([&] {
    run_until({uncaptured_event(handle).point});
    refuse_after_report();
  });
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  return api_call([&] { poll({uncaptured_event(handle).point}); });
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start_handle,
                                 cudaEvent_t end_handle) {
  return api_call([&] {
    Event const &start = uncaptured_event(start_handle);
    Event const &end = uncaptured_event(end_handle);
    refuse_unless(start.timed && end.timed && start.time && end.time && start.device == end.device,
                  cudaErrorInvalidResourceHandle);
    poll({start.point, end.point});
    *milliseconds = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
  });
}
