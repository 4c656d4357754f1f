#pragma once

#include "plait/io/dataset.h"

namespace plait::io {

/// Turns windows of tokens, with fields "input" and "target", into BERT's task; see DataOptions.
std::shared_ptr<Dataset const> masked_tokens(std::shared_ptr<Dataset const> windows, int32_t mask);

} // namespace plait::io
