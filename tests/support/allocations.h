#pragma once

#include <functional>

namespace plait::test {

/// How often `operator new` is called, on any thread, while `body` runs. Calls made inside oneDNN
/// are its own and are left out. The program must be linked with allocations.cc.
int count_allocations(std::function<void()> const &body);

} // namespace plait::test
