#pragma once

#include "support/cuda/emulator.h"
#include "support/cuda/libraries/counts.h"

#include <mutex>
#include <set>
#include <sstream>

/// What the stand-ins share: refusing a call, counting, and keeping handles.
namespace plait::emulator::libraries {

/// Ends a call that the library's documentation forbids.
template <class Status>
struct Refusal {
  Status status;
  std::string reason;
};

template <class Status, class... Parts>
void refuse_unless(bool allowed, Status status, Parts... parts) {
  if (!allowed) {
    std::ostringstream reason;
    (reason << ... << parts);
    throw Refusal<Status>{status, reason.str()};
  }
}

/// Runs the body of the entry point `name`. A refusal becomes a report and a status.
template <class Body>
auto entry_point(char const *name, Body const &body) {
  using Status = decltype(body());
  try {
    return body();
  } catch (Refusal<Status> const &refusal) {
    report(std::string(name) + ": " + refusal.reason);
    return refusal.status;
  }
}

void count(int64_t LibraryCounts::*counter, bool happened = true);

inline bool is_aligned(void const *pointer, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % static_cast<uintptr_t>(bytes) == 0;
}

/// A key for an address that LeakSanitizer does not take for a pointer, so that it still finds the
/// handles and descriptors that a caller loses.
inline uintptr_t disguised(void const *address) {
  return ~reinterpret_cast<uintptr_t>(address);
}

/// For queued work: checks the range of a workspace and leaves NaNs in it.
void scribble(void *workspace, size_t bytes);

/// The live handles of one library. Each belongs to the device that was current at its creation.
template <class Handle, class Status>
class Handles {
public:
  explicit Handles(Status refusal) : refusal_(refusal) {}

  Handle create() {
    auto handle = reinterpret_cast<Handle>(new State{current_device()});
    std::scoped_lock lock(mutex_);
    live_.insert(disguised(handle));
    return handle;
  }

  void destroy(Handle handle) {
    std::scoped_lock lock(mutex_);
    State *state = &find(handle);
    live_.erase(disguised(handle));
    delete state;
  }

  /// Refuses a handle that is dead, or of another device than the current one.
  void check(Handle handle) {
    int current = current_device();
    std::scoped_lock lock(mutex_);
    int device = find(handle).device;
    refuse_unless(device == current, refusal_, "the handle belongs to device ", device,
                  ", but device ", current, " is current");
  }

  cudaStream_t stream(Handle handle) {
    std::scoped_lock lock(mutex_);
    return find(handle).stream;
  }

  void set_stream(Handle handle, cudaStream_t stream) {
    std::scoped_lock lock(mutex_);
    find(handle).stream = stream;
  }

private:
  struct State {
    int device = 0;
    cudaStream_t stream = nullptr;
  };

  int current_device() const {
    int device = 0;
    refuse_unless(cudaGetDevice(&device) == cudaSuccess, refusal_, "no device is current");
    return device;
  }

  State &find(Handle handle) {
    refuse_unless(live_.contains(disguised(handle)), refusal_,
                  "the handle was destroyed or never created");
    return *reinterpret_cast<State *>(handle);
  }

  Status refusal_;
  std::mutex mutex_;
  std::set<uintptr_t> live_;
};

} // namespace plait::emulator::libraries
