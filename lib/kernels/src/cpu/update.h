#pragma once

#include "cpu/threads.h"
#include "plait/kernels/update.h"

namespace plait::cpu {

void update(Threads threads, StepValues const &values, OptimizerAttrs const &optimizer,
            std::span<UpdateTensors const> weights);

} // namespace plait::cpu
