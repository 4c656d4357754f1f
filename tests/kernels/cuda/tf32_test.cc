#include "kernels/harness/call.h"
#include "kernels/harness/compare.h"
#include "kernels/harness/targets.h"

namespace plait::test {
namespace {

/// TF32 makes it 1, whichever way it rounds. Sums of it are exact in float32.
constexpr double fine = 1 + 0x1p-13;

/// Sizes that tensor cores like, with an input of `fine`, and ones as the other operand.
Problem product_of(Case const &of) {
  Problem problem = make_problem(of);
  std::ranges::fill(problem.operands[0].values, fine);
  std::ranges::fill(problem.operands[1].values, 1);
  std::ranges::fill(problem.output_gradients[0].values, 1);
  return problem;
}

std::vector<Problem> products() {
  return {product_of({LinearAttrs{.out_features = 32, .bias = false}, {floats(32, 32)}}),
          product_of({BatchMatmulAttrs{}, {floats(2, 32, 32), floats(2, 32, 32)}}),
          product_of({Conv2dAttrs{.out_channels = 32, .bias = false}, {floats(2, 32, 4, 4)}})};
}

/// The output, the second operand's gradient, and the first's where the output's is `fine`. Each
/// element is a sum of 32 terms.
std::array<Array, 3> three_products(Device const &device, Problem problem) {
  Results const results = run_checked(device, problem);
  std::ranges::fill(problem.output_gradients[0].values, fine);
  return {results.outputs[0], *results.gradients[1], *run_checked(device, problem).gradients[0]};
}

void check_all_are(Array const &actual, double value, double absolute = 0) {
  check_close(actual, {actual.dims, std::vector(actual.size(), value)}, 0, absolute);
}

CUDA_TEST_CASE("float32 products keep all their bits by default") {
  for (Problem const &problem : products()) {
    INFO(name_of(problem.attrs));
    for (Array const &product : three_products(test_device(), problem)) {
      check_all_are(product, 32 * fine);
    }
  }
}

CUDA_TEST_CASE("float32 products use TF32 when it is asked for") {
  Device const device = Device::cuda(0, {.tf32 = true});
  // The stand-ins round whenever they may. NVIDIA's libraries are free to do without.
  double const freedom = platform().is_emulated() ? 0 : 32 * (fine - 1);
  for (Problem const &problem : products()) {
    INFO(name_of(problem.attrs));
    for (Array const &product : three_products(device, problem)) {
      check_all_are(product, 32, freedom);
    }
  }
}

} // namespace
} // namespace plait::test
