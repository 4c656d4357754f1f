#pragma once

#include "execute/transfers.h"
#include "plait/runtime/executor.h"

namespace plait {

/// An executor's outputs where the host can read them, in their own dtypes. A GPU's are copied to
/// pinned memory that every run reuses; the CPU's stay where they are.
class HostOutputs {
public:
  HostOutputs(Executor const &executor, Device const &device);

  /// Queues the copies after a run. The outputs are valid once the device has done them.
  void fetch();

  ConstTensorView operator[](std::string_view name) const;

private:
  Executor const &executor_;
  Device const &device_;
  std::map<std::string, Buffer, std::less<>> pinned_;
  WaitOnExit wait_on_exit_;
};

/// Copies between row-major tensors on the host, converting. `device` does it if it is the CPU.
void convert_on_host(Device const &device, ConstTensorView const &from, TensorView const &to);

} // namespace plait
