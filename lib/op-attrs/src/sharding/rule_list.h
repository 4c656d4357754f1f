#pragma once

#include "plait/op-attrs/sharding.h"

namespace plait {

/// Collects one operator's rules.
class RuleList {
public:
  using Placements = std::vector<RulePlacement>;

  /// Starts with "replicate".
  explicit RuleList(OpSignature const &signature);

  Dims const &input(size_t i = 0) const { return signature_.inputs[i].shape.dims; }
  Dims const &output() const { return signature_.outputs[0].shape.dims; }
  OpSignature const &signature() const { return signature_; }

  /// Operands that a list leaves out are replicated, and entries for absent ones are ignored. A
  /// rule that would cut an empty dimension is left out.
  void add(ShardingRule rule);

  /// The same, where all outputs lie alike.
  void add(std::string name, int64_t blocks, Placements inputs, Placements weights,
           RulePlacement outputs);

  /// Every input and output is cut along `dim`, and weights are replicated.
  void add_dim(int dim);
  void add_dims(DimSet dims);
  void add_dims_except(DimSet kept_whole);

  /// For each of the output's first `count` dimensions: so are the inputs that do not repeat along
  /// it.
  void add_broadcast_dims(int count);

  /// The operator is linear in these inputs and weights together.
  void add_partial(std::string name, Placements inputs, Placements weights = {});

  /// It is linear in all its inputs together.
  void add_partial();

  std::vector<ShardingRule> take() { return std::move(rules_); }

private:
  OpSignature const &signature_;
  std::vector<ShardingRule> rules_;
};

/// How an operand that broadcasts to `whole` lies, if that is cut along `dim`.
RulePlacement broadcast_placement(Dims const &operand, Dims const &whole, int dim);

/// The first `count` dimensions.
inline DimSet leading_dims(int count) {
  return {(1ULL << static_cast<unsigned>(count)) - 1};
}

std::string dim_rule_name(int dim);

} // namespace plait
