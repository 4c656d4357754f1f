#pragma once

#include "cpu/threads.h"
#include "plait/kernels/call_context.h"
#include "plait/kernels/tensor.h"

// What keeps a bad step from reaching the weights.

namespace plait::cpu {

void clip(Threads threads, StepValues &values, std::span<ConstTensorView const> gradients,
          double max_norm);

void check_finite(Threads threads, StepValues &values, ConstTensorView const &tensor,
                  uint64_t source);

} // namespace plait::cpu
