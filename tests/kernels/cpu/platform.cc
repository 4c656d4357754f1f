#include <algorithm>

#include <hwy/targets.h>

#include "kernels/harness/targets.h"
#include "support/allocations.h"

namespace plait::test {
namespace {

struct NamedTarget {
  std::string name;
  Target target;
  int64_t instructions = 0; ///< Highway's bits; 0 leaves the choice to it.
};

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

class CpuPlatform final : public Platform {
public:
  Device device(int threads) const override { return Device::cpu(threads); }

  void for_each_target(std::function<void(Target const &)> const &body) const override {
    for (NamedTarget const &each : targets_) {
      INFO("on ", each.name);
      InstructionLimit const limit{each.instructions};
      body(each.target);
    }
  }

  void copy_bytes(Device const &, void const *from, void *to, size_t bytes) const override {
    std::copy_n(static_cast<std::byte const *>(from), bytes, static_cast<std::byte *>(to));
  }

  void check_only_queues(Device const &device,
                         std::function<void(Stream)> const &calls) const override {
    CHECK(count_allocations([&] { calls(device.stream()); }) == 0);
  }

private:
  std::vector<NamedTarget> targets_ = available_targets();
};

} // namespace

Platform &cpu_platform() {
  static CpuPlatform platform;
  return platform;
}

} // namespace plait::test
