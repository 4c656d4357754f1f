#pragma once

#include "kernels/harness/problem.h"

namespace plait::test {

/// What the reference says about a problem: its results and, by finite differences, its gradients.
///
/// A tolerance is a few roundings of the dtypes involved, relative to the value and to the terms
/// that make it up. The terms' size is measured by moving the reference's operands.
class Expected {
public:
  Expected(Reference reference, Problem problem, double condition);

  /// The problem, but with no gradient for outputs near a kink or a tie, where rounding decides
  /// which way it flows.
  Problem const &problem() const { return problem_; }

  /// For each operand, values about as large as its gradient, for that to be added to.
  std::vector<Array> const &prior_gradients() const { return prior_gradients_; }

  /// Checks the results of a kernel that had this setup.
  void check(Results const &results, KernelSetup const &setup, DeviceKind device) const;

private:
  /// The derivative along one element, or along a direction of length 1.
  struct Probe {
    int64_t element = 0;
    std::optional<Array> direction;
    double derivative = 0;
    double terms = 0; ///< The root of the sum of squares of what adds up to the derivative.
    double noise = 0; ///< The error of the finite difference itself.
  };

  struct Gradient {
    std::vector<Probe> probes;
    double typical = 0; ///< The root mean square of the probes' terms.
  };

  /// The outputs, then the buffers.
  std::vector<Array> evaluate(std::span<Array const> operands) const;

  void survey(Random &random);
  Probe differentiate(size_t operand, Probe probe) const;
  Gradient differentiate(size_t operand, Random &random) const;

  double arithmetic_error(int64_t elements) const;
  std::vector<double> weight_rounding(DeviceKind device) const;
  void check_result(size_t index, Array const &actual, std::string const &name, DType dtype,
                    std::vector<double> const &allowance = {}) const;
  void check_gradient(size_t operand, Array const &actual, GradientMode mode) const;

  Reference reference_;
  Problem problem_;
  double condition_;
  std::vector<Array> results_;
  /// For each result, how far it moves when every operand moves by its own scale.
  std::vector<double> spreads_;
  std::vector<Gradient> gradients_;
  std::vector<Array> prior_gradients_;
};

} // namespace plait::test
