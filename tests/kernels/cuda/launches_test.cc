// Only the emulator counts launches.

#if PLAIT_EMULATED

#include "kernels/harness/guarded.h"
#include "kernels/harness/targets.h"
#include "plait/kernels/update.h"
#include "support/cuda/emulator.h"

namespace plait::test {
namespace {

int64_t count_launches(Device const &device, std::function<void()> const &calls) {
  int64_t const before = emulator::counts().launches;
  calls();
  device.synchronize(device.stream());
  return emulator::counts().launches - before;
}

CUDA_TEST_CASE("dozens of weights of mixed dtypes take no more launches than one") {
  Device const device = test_device();
  std::vector<GuardedTensor> tensors;
  std::vector<UpdateTensors> weights;
  std::vector<ConstTensorView> gradients;
  for (int64_t i = 0; i < 60; ++i) {
    auto const add = [&](DType dtype) {
      return tensors.emplace_back(device, dtype, Array{{1 + i * i}}).view();
    };
    DType const narrow = i % 3 == 0 ? DType::float32 : DType::bfloat16;
    weights.push_back({add(DType::float32),
                       gradients.emplace_back(add(narrow)),
                       {add(DType::float32), add(DType::float32)},
                       i % 2 == 0 ? std::optional{add(narrow)} : std::nullopt});
  }
  DeviceValues const values{device};
  Buffer const workspace = device.allocator().allocate(clip_workspace(device), device.stream());
  CallContext const context = values.context(workspace.bytes());

  for (OptimizerAttrs const &optimizer :
       std::array<OptimizerAttrs, 3>{SgdAttrs{.momentum = 0.9}, AdamAttrs{}, AdamWAttrs{}}) {
    INFO(to_string(optimizer));
    CHECK(count_launches(device, [&] { update_kernel(device, context, optimizer, weights); }) == 1);
  }
  auto const launches_to_clip = [&](std::span<ConstTensorView const> some) {
    return count_launches(device, [&] { clip_kernel(device, context, some, 1); });
  };
  CHECK(launches_to_clip(gradients) == launches_to_clip(std::span{gradients}.first(1)));
}

} // namespace
} // namespace plait::test

#endif
