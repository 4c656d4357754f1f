#include <algorithm>
#include <cmath>

#include <doctest/doctest.h>

#include "kernels/harness/guarded.h"
#include "kernels/harness/targets.h"
#include "plait/kernels/update.h"

namespace plait::test {
namespace {

constexpr std::array floating{DType::float32, DType::float16, DType::bfloat16};

StepValues after_clipping(Device const &device, DType dtype, std::vector<Array> const &gradients,
                          float scale, double max_norm) {
  std::vector<GuardedTensor> tensors;
  std::vector<ConstTensorView> views(gradients.size());
  std::ranges::transform(gradients, views.begin(), [&](Array const &gradient) {
    return tensors.emplace_back(device, dtype, gradient, Placing{.misaligned = true}).view();
  });
  DeviceValues const values{device, {.gradient_scale = scale}};
  clip_kernel(device, values.context(), views, max_norm);
  return values.read();
}

TEST_CASE("clipping lowers the gradients' scale only if their norm is too large") {
  for_each_target([](Target const &target) {
    for (DType const dtype : floating) {
      Random random;
      std::vector<Array> gradients;
      double squares = 0;
      for (Dims const &dims : {Dims{}, Dims{0}, Dims{3, 7}, Dims{70001}}) {
        for (double const value : gradients.emplace_back(random.array({dims, dtype})).values) {
          squares += value * value;
        }
      }
      double const norm = std::sqrt(squares) / 2;
      auto const near = [](double value) { return doctest::Approx(value).epsilon(1e-6).scale(0); };
      StepValues const kept = after_clipping(target.device(3), dtype, gradients, 0.5, 2 * norm);
      CHECK(kept.gradient_norm == near(norm));
      CHECK(kept.gradient_scale == 0.5);
      StepValues const cut = after_clipping(target.device(3), dtype, gradients, 0.5, norm / 4);
      CHECK(cut.gradient_norm == near(norm));
      CHECK(cut.gradient_scale == near(0.125));
      CHECK(cut.fault.fault == Fault::none);
    }
  });
}

TEST_CASE("a gradient that is not finite is a fault") {
  for (double const value : {HUGE_VAL, std::nan("")}) {
    CHECK(after_clipping(Device::cpu(1), DType::float32, {{{2}, {1, value}}}, 1, 1).fault.fault ==
          Fault::non_finite_gradient);
  }
}

TEST_CASE("check_finite_kernel finds one NaN or infinity anywhere") {
  for_each_target([](Target const &target) {
    Device const device = target.device(3);
    for (DType const dtype : floating) {
      auto const fault_with = [&](int64_t position, double value) {
        Array array{{70001}};
        array[position] = value;
        DeviceValues const values{device};
        check_finite_kernel(device, values.context(), GuardedTensor{device, dtype, array}.view(),
                            7);
        return values.read().fault;
      };
      CHECK(fault_with(5, dtype == DType::float16 ? 65504 : 3e38).fault == Fault::none);
      CHECK(fault_with(0, -HUGE_VAL).fault == Fault::non_finite_value);
      CHECK(fault_with(70000, std::nan("")).source == 7);
    }
  });
}

} // namespace
} // namespace plait::test
