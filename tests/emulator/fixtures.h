#pragma once

#include "kernels.h"
#include "support/cuda/emulator.h"

#include <doctest/doctest.h>

#include <functional>
#include <string>
#include <vector>

namespace plait::emulator::test {

using Ints = std::vector<int>;

/// What fresh memory reads as.
inline constexpr int poison = -1;

/// Fails the test unless the call succeeded.
void ok(cudaError_t status);

/// 0, 1, 2 and so on.
Ints counting(int count);

class DeviceInts {
public:
  /// Uninitialised.
  explicit DeviceInts(size_t count);
  explicit DeviceInts(Ints const &values);
  DeviceInts(DeviceInts const &) = delete;
  DeviceInts &operator=(DeviceInts const &) = delete;
  ~DeviceInts() { cudaFree(data); }

  /// Waits for `stream` alone.
  Ints read(cudaStream_t stream = nullptr) const;

  int *data = nullptr;

private:
  size_t count_;
};

/// A stream, an event or pinned memory that lasts for a scope.
template <typename Handle, cudaError_t (*Destroy)(Handle)>
struct Scoped {
  Scoped() = default;
  Scoped(Scoped const &) = delete;
  Scoped &operator=(Scoped const &) = delete;
  ~Scoped() { Destroy(handle); }

  operator Handle() const { return handle; }

  Handle handle = nullptr;
};

struct ScopedStream : Scoped<cudaStream_t, cudaStreamDestroy> {
  explicit ScopedStream(unsigned flags = cudaStreamNonBlocking) {
    ok(cudaStreamCreateWithFlags(&handle, flags));
  }
};

struct ScopedEvent : Scoped<cudaEvent_t, cudaEventDestroy> {
  explicit ScopedEvent(unsigned flags = cudaEventDefault) {
    ok(cudaEventCreateWithFlags(&handle, flags));
  }
};

struct PinnedInt : Scoped<void *, cudaFreeHost> {
  PinnedInt() { ok(cudaMallocHost(&handle, sizeof(int))); }

  int *data() const { return static_cast<int *>(handle); }
};

/// Queues `*out = value`.
void set_on(cudaStream_t stream, int *out, int value);

/// Waits for the device, checks that the wait fails, and returns the one report that says why.
std::string only_report();

struct Ending {
  int status; ///< As `waitpid` gives it.
  std::string errors;
};

/// Runs `body` in a child process, for bugs that end the program.
Ending run_apart(std::function<void()> const &body);

bool contains(std::string const &text, std::string const &part);

} // namespace plait::emulator::test
