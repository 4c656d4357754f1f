#pragma once

#include "backend.h"

namespace plait {

/// Lets a kernel that was made for the formats in `native` serve a caller whose tensors have those
/// in `given`: operands that differ in order, dtype or gradient mode pass through the workspace.
/// So every operator takes every format, and no kernel has code for more than its best one.
/// Returns `kernel` itself if nothing differs.
std::unique_ptr<Kernel> stage(Device const &device, std::unique_ptr<Kernel> kernel,
                              KernelSetup const &given, KernelSetup const &native);

} // namespace plait
