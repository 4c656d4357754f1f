#pragma once

#include <cstdint>

namespace plait::emulator::libraries {

/// A matrix on the host.
struct Factor {
  float const *data;
  int64_t row_stride;
  int64_t column_stride;
};

/// Adds the product of `a` (m by k) and `b` (k by n) to the row-major `sums`.
void add_product(int64_t m, int64_t n, int64_t k, Factor a, Factor b, double *sums,
                 int64_t sums_stride);

} // namespace plait::emulator::libraries
