#pragma once

#include "communicate/slots.h"
#include "communicate/transport.h"
#include "plait/kernels/stream.h"

namespace plait::communicate {

/// Takes a GPU's tensors to and from a Transport, through pinned memory.
///
/// Starting only queues the copy out, on a stream of its own. The transport gets the operation when
/// the host comes to wait for it, by which time the GPU has later work to do meanwhile.
class Staging {
public:
  Staging(Device const &device, Transport &transport)
      : device_(device), transport_(transport), copies_(device) {}

  uint64_t start(Stream stream, Group const &group, Collective const &collective);
  void finish(Stream stream, uint64_t ticket);

  /// Before the host waits for other ranks, which may be waiting for these.
  void hand_over_all();

  void abandon() noexcept;

private:
  struct Operation {
    explicit Operation(Device const &device) : point(device) {}

    Group const *group = nullptr;
    Routes routes; // In `pinned`.
    Buffer pinned;
    Event point; // The end of the device's last use of `pinned`.
    void *output = nullptr;
    size_t output_bytes = 0;
    std::optional<uint64_t> ticket; // The transport's.
  };

  void hand_over_next();

  Device device_;
  Transport &transport_;
  OwnedStream copies_;
  Slots<Operation> operations_;
  std::vector<size_t> waiting_; // Not yet handed over, oldest first.
};

} // namespace plait::communicate
