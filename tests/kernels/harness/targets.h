#pragma once

#include <functional>

#include "plait/kernels/tensor.h"

namespace plait::test {

/// Where kernels run: a device and, on the CPU, an instruction set.
struct Target {
  Device (*device)(int threads);
  /// False where this only repeats an earlier target with other instructions, so that checks of
  /// anything but arithmetic may leave it out.
  bool is_primary = true;
};

/// Calls `body` for each target this machine has, and names the target in any failure.
void for_each_target(std::function<void(Target const &)> const &body);

/// Moves bytes between the host and `device`, in either direction, after the work queued so far.
void copy_bytes(Device const &device, void const *from, void *to, size_t bytes);

} // namespace plait::test
