#include "kernels/harness/targets.h"

#include <algorithm>

#include <doctest/doctest.h>
#include <hwy/targets.h>

namespace plait::test {
namespace {

struct NamedTarget {
  std::string name;
  Target target;
  int64_t instructions = 0; ///< Highway's bits; 0 leaves the choice to it.
};

/// A new back end adds its device here, and its transfers to `copy_bytes`.
std::vector<NamedTarget> available_targets() {
  std::vector<NamedTarget> targets{{"cpu", {Device::cpu}}};
  // Highway takes the best of the lowest bits, so AVX2 needs a turn only below AVX-512.
  if ((hwy::SupportedTargets() & HWY_AVX3) != 0) {
    targets.push_back({"cpu, AVX2", {Device::cpu, false}, HWY_AVX2});
  }
  targets.push_back({"cpu, baseline", {Device::cpu, false}, HWY_EMU128 | HWY_SCALAR});
  return targets;
}

struct InstructionLimit {
  explicit InstructionLimit(int64_t instructions) { hwy::SetSupportedTargetsForTest(instructions); }
  ~InstructionLimit() { hwy::SetSupportedTargetsForTest(0); }
};

} // namespace

void for_each_target(std::function<void(Target const &)> const &body) {
  static std::vector<NamedTarget> const targets = available_targets();
  for (NamedTarget const &each : targets) {
    INFO("on ", each.name);
    InstructionLimit const limit{each.instructions};
    body(each.target);
  }
}

void copy_bytes(Device const &device, void const *from, void *to, size_t bytes) {
  device.synchronize(device.stream());
  std::copy_n(static_cast<std::byte const *>(from), bytes, static_cast<std::byte *>(to));
}

} // namespace plait::test
