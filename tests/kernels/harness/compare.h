#pragma once

#include "kernels/harness/array.h"

namespace plait::test {

/// Checks that each element is within `absolute` plus `relative` times its expected value. NaN and
/// infinities must be the same; the sign of a zero need not.
void check_close(Array const &actual, Array const &expected, double relative = 0,
                 double absolute = 0);

} // namespace plait::test
