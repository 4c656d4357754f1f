#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "plait/op-attrs/named_enum.h"

namespace plait {

enum class DeviceKind : uint8_t { cpu, cuda };
constexpr auto names_of(DeviceKind) {
  return name_list("cpu", "cuda");
}

/// Where memory lives.
struct DeviceId {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;

  bool operator==(DeviceId const &) const = default;
};

std::string to_string(DeviceId device); ///< "cpu", "cuda:1"

/// A queue of work on a device; it owns nothing. On the CPU, work is done when its call returns.
struct Stream {
  DeviceId device;
  void *handle = nullptr; ///< The device's own stream object; null is its default stream.
};

class Allocator;
class Backend;

/// A cheap handle on something that runs kernels. Any thread may use it.
class Device {
public:
  /// The CPU with its own number of threads: by default what OpenMP would use. One thread runs
  /// kernels inline. The host program's OpenMP settings stay as they are.
  static Device cpu(int threads = 0);

  DeviceId id() const;
  int threads() const;
  /// All the memory that the device has.
  int64_t memory_bytes() const;
  Stream stream() const { return {id()}; }

  /// The allocator to use for this device's memory if the caller has none of their own.
  Allocator allocator() const;

  /// Waits until the work queued on `stream` is done.
  void synchronize(Stream stream) const;

  /// For Plait's own use.
  Backend const &backend() const { return *backend_; }

private:
  explicit Device(std::shared_ptr<Backend const> backend) : backend_(std::move(backend)) {}

  std::shared_ptr<Backend const> backend_;
};

} // namespace plait
