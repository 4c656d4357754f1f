#include <thread>

#include <doctest/doctest.h>
#include <omp.h>

#include "kernels/harness/call.h"
#include "kernels/harness/compare.h"

namespace plait::test {
namespace {

constexpr int callers = 3;

/// Large enough to be threaded; the first two go through oneDNN.
std::vector<Problem> problems() {
  return {make_problem({LinearAttrs{67, true, Activation::gelu}, {floats(257, 259)}}),
          make_problem({Conv2dAttrs{16, {3, 3}}, {floats(6, 16, 27, 27)}}),
          make_problem({BatchNormAttrs{}, {floats(5, 19, 27, 29)}}),
          make_problem({PointwiseLossAttrs{}, {floats(70001), floats(70001)}})};
}

PerDeviceState state_for(Device const &device, Problem const &problem) {
  return init_kernel(device, problem.attrs,
                     make_setup(problem.attrs, problem.input_shapes, problem.mode));
}

/// Sums may be split among threads in other ways, so only nearly the same bits are asked for.
void check_same(Results const &actual, Results const &expected) {
  auto const check = [](Array const &a, Array const &b) {
    double const largest = std::abs(std::ranges::max(b.values, {}, [](double x) { return x * x; }));
    check_close(a, b, 0, 64 * roundoff(DType::float32) * largest);
  };
  check(actual.outputs[0], expected.outputs[0]);
  for (size_t i = 0; i < expected.gradients.size(); ++i) {
    check(*actual.gradients[i], *expected.gradients[i]);
  }
}

/// `spread` runs its argument once for each caller, all at the same time.
void check_concurrent_calls(void (*spread)(std::function<void(int)> const &)) {
  for (Problem const &problem : problems()) {
    for (int const threads : {1, 3}) {
      INFO(name_of(problem.attrs), " with ", threads, " threads");
      Device const device = Device::cpu(threads);
      PerDeviceState const shared = state_for(device, problem);
      std::array<Results, callers> with_shared;
      std::array<Results, callers> with_own;
      spread([&](int caller) {
        auto const run = [&](PerDeviceState const &state) {
          KernelCall const call{device, state, problem};
          call.forward();
          call.backward();
          return call.results();
        };
        with_shared[caller] = run(shared);
        with_own[caller] = run(state_for(device, problem));
      });
      Results const alone = run_checked(device, problem);
      for (int caller = 0; caller < callers; ++caller) {
        check_same(with_shared[caller], alone);
        check_same(with_own[caller], alone);
      }
    }
  }
}

TEST_CASE("one state serves calls from several threads at once") {
  check_concurrent_calls([](std::function<void(int)> const &body) {
    std::array<std::jthread, callers> threads;
    for (int caller = 0; caller < callers; ++caller) {
      threads[caller] = std::jthread{body, caller};
    }
  });
}

TEST_CASE("kernels run inside the host's own parallel region") {
  check_concurrent_calls([](std::function<void(int)> const &body) {
#pragma omp parallel for num_threads(callers)
    for (int caller = 0; caller < callers; ++caller) {
      body(caller);
    }
  });
}

TEST_CASE("the host's OpenMP settings neither change nor matter") {
  Device const device = Device::cpu(3);
  for (Problem const &problem : problems()) {
    INFO(name_of(problem.attrs));
    Results const usual = run_checked(device, problem);
    for (int const levels : {0, 2}) {
      // Settings belong to a thread, so these end with it.
      std::jthread const host{[&] {
        omp_set_num_threads(5);
        omp_set_dynamic(1);
        omp_set_max_active_levels(levels);
        check_same(run_checked(device, problem), usual);
        CHECK(omp_get_max_threads() == 5);
        CHECK(omp_get_dynamic() == 1);
        CHECK(omp_get_max_active_levels() == levels);
      }};
    }
  }
}

} // namespace
} // namespace plait::test
