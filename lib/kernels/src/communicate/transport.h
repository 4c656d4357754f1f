#pragma once

#include "communicate/routes.h"

namespace plait::communicate {

inline constexpr std::string_view dropped_request = "it dropped a request without waiting for it";

/// One rank's means of moving host memory, for all its groups. The calls are ICommunicator's.
class Transport {
public:
  Transport() = default;
  Transport(Transport const &) = delete;
  Transport &operator=(Transport const &) = delete;
  virtual ~Transport() = default;

  /// `group` lives until the operation is finished or abandoned.
  virtual uint64_t start(Group const &group, Routes const &routes) = 0;
  virtual void finish(uint64_t ticket) = 0;
  virtual void poll() = 0;
  virtual void abandon() noexcept = 0;
  virtual void abort(std::string_view reason) noexcept = 0;
  virtual bool has_failed() const noexcept = 0;
};

/// A GPU's tensors are staged through pinned memory.
Communicator make_communicator(std::shared_ptr<Transport> transport, Group group,
                               Device const &device);

} // namespace plait::communicate
