#pragma once

#include "plait/kernels/update.h"

namespace plait::cuda {

void update(CallContext const &context, OptimizerAttrs const &optimizer,
            std::span<UpdateTensors const> weights);

} // namespace plait::cuda
