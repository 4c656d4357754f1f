#include "kernels/harness/concurrent.h"

#include "kernels/harness/call.h"
#include "kernels/harness/compare.h"
#include "kernels/harness/targets.h"
#include "plait/kernels/stream.h"

namespace plait::test {
namespace {

PerDeviceState state_for(Device const &device, Problem const &problem) {
  return init_kernel(device, problem.attrs, setup_of(problem));
}

Results run_on_own_stream(Device const &device, PerDeviceState const &state,
                          Problem const &problem) {
  OwnedStream const stream{device};
  KernelCall call{device, state, problem};
  call.use_stream(stream.get());
  call.forward();
  call.backward();
  device.synchronize(stream.get());
  return call.results();
}

void check_concurrent_calls(Device const &device, Problem const &problem,
                            void (*spread)(std::function<void(int)> const &)) {
  PerDeviceState const shared = state_for(device, problem);
  std::array<Results, callers> with_shared;
  std::array<Results, callers> with_own;
  spread([&](int caller) {
    CHECK_NOTHROW(with_shared[caller] = run_on_own_stream(device, shared, problem));
    CHECK_NOTHROW(with_own[caller] =
                      run_on_own_stream(device, state_for(device, problem), problem));
  });
  Results const alone = run_checked(device, problem);
  for (int caller = 0; caller < callers; ++caller) {
    check_nearly_same(with_shared[caller], alone);
    check_nearly_same(with_own[caller], alone);
  }
}

} // namespace

std::vector<Problem> threaded_problems() {
  return {make_problem({LinearAttrs{67, true, Activation::gelu}, {floats(257, 259)}}),
          make_problem({Conv2dAttrs{16, {3, 3}}, {floats(6, 16, 27, 27)}}),
          make_problem({BatchNormAttrs{}, {floats(5, 19, 27, 29)}}),
          make_problem({PointwiseLossAttrs{}, {floats(70001), floats(70001)}})};
}

void check_nearly_same(Results const &actual, Results const &expected) {
  auto const check = [](Array const &a, Array const &b) {
    double const largest = std::abs(std::ranges::max(b.values, {}, [](double x) { return x * x; }));
    check_close(a, b, 0, 64 * roundoff(DType::float32) * largest);
  };
  REQUIRE(actual.gradients.size() == expected.gradients.size());
  check(actual.outputs[0], expected.outputs[0]);
  for (size_t i = 0; i < expected.gradients.size(); ++i) {
    check(*actual.gradients[i], *expected.gradients[i]);
  }
}

void check_concurrent_calls(void (*spread)(std::function<void(int)> const &)) {
  for (Problem const &problem : threaded_problems()) {
    for (int const threads : {1, 3}) {
      INFO(name_of(problem.attrs), " with ", threads, " threads");
      Device const device = test_device(threads);
      // A GPU has only one number of threads.
      if (device.threads() == threads) {
        check_concurrent_calls(device, problem, spread);
      }
    }
  }
}

} // namespace plait::test
