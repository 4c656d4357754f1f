#pragma once

#include "kernels/harness/array.h"

namespace plait::test {

/// All that a kernel's random numbers depend on. The defaults fill both halves of each word.
struct Randomness {
  std::string name = "node";
  uint64_t seed = 0x1234'5678'9abc'def0;
  int64_t step = 0x3'0000'0005;
  int64_t first_sample = 3;
};

/// What dropout multiplies each element of a tensor of `dims` by in training.
Array dropout_factors(Randomness const &randomness, Dims const &dims, double p);

} // namespace plait::test
