#pragma once

#include "plait/kernels/allocator.h"

// The runtime plans its buffers into a few arenas, so these go straight to CUDA and cache nothing.

namespace plait::cuda {

Allocator device_allocator(int gpu);
Allocator pinned_allocator(int gpu);

} // namespace plait::cuda
