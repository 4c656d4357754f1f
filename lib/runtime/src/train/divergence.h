#pragma once

#include "plait/runtime/executor.h"

namespace plait {

/// A weight or buffer that the program changes and that is not finite, if there is one.
std::optional<std::string> find_spoilt_variable(Program const &program, Variables const &variables);

/// Runs the executor's current inputs again, with updates blocked, and says in words where the
/// first NaN or infinity appears. It replaces the executor's observer.
std::string locate_divergence(Executor &executor, Variables const &variables, StepValues values);

} // namespace plait
