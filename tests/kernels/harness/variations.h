#pragma once

#include "kernels/harness/guarded.h"
#include "kernels/harness/problem.h"

namespace plait::test {

/// How the views' sizes relate to those that the kernel is set up for.
enum class Sizes : uint8_t {
  fixed,
  shorter_batch,
  empty_batch,
  all_shorter, ///< In every dimension that the attributes and weights leave free.
};

/// One way to run a case.
struct Variation {
  std::string name;
  DType dtype = DType::float32;
  Mode mode = Mode::training;
  Sizes sizes = Sizes::fixed;
  int threads = 1;
  /// Dealt in turn to the inputs, the outputs and the weights.
  std::vector<Order> orders{Order::row_major};
  /// Dealt in turn to the inputs and the weights.
  std::vector<std::optional<GradientMode>> gradients{GradientMode::overwrite};
  /// The weights, and any later input whose dtype need not be that of the first.
  bool float32_weights = false;
  bool float32_gradients = false;
  bool misaligned = false;
  bool on_every_target = false;
  /// An emulated device runs a large case only in these variations.
  bool is_essential = false;
};

std::span<Variation const> variations();

/// The case with another size along `dim`, if its attributes and variables suit that.
std::optional<Case> resized(Case const &of, int dim, int64_t size);

/// The case whose sizes the kernel is set up for, unless `sizes` makes no sense for it.
std::optional<Case> bounds_for(Sizes sizes, Case const &of);

KernelSetup setup_for(Variation const &variation, Problem const &problem, Case const &bounds);

} // namespace plait::test
