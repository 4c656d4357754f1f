#pragma once

#include "plait/kernels/call_context.h"
#include "plait/runtime/variables.h"

namespace plait {

/// An executor's StepValues on the device, and the pinned memory by which they get there and back.
/// Its owner waits for the device before destroying it.
class DeviceValues {
public:
  explicit DeviceValues(Variables const &variables);

  StepValues *get() const { return reinterpret_cast<StepValues *>(on_device_.data()); }

  /// Queues replacing the values; with `keeps_fault`, all but the fault that the device holds.
  void send(StepValues const &values, bool keeps_fault);

  /// Waits for the device's stream.
  StepValues receive();

private:
  Device const &device_;
  Buffer on_device_;
  /// A copy reads its source when it runs, so each that is queued has a slot of its own.
  Buffer slots_;
  size_t slots_in_use_ = 0;
  Buffer received_;
};

} // namespace plait
