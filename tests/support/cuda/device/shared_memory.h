#pragma once

#include <cstddef>

namespace plait::emulator {

/// Poisons the calling thread's `__shared__` variables and sets their bounds, for one launch.
void prepare_shared_memory(size_t dynamic_bytes);

} // namespace plait::emulator
