#pragma once

#include "kernels/harness/problem.h"

namespace plait::test {

inline constexpr int callers = 3;

/// Large enough to be threaded; the first two go through a vendor's library.
std::vector<Problem> threaded_problems();

/// Sums may be split among threads in other ways, so only nearly the same bits are asked for.
void check_nearly_same(Results const &actual, Results const &expected);

/// Runs those problems from several callers, each on a stream of its own, with one state for all
/// and with one for each. `spread` runs its argument once for each caller, all at the same time.
void check_concurrent_calls(void (*spread)(std::function<void(int)> const &));

} // namespace plait::test
