#pragma once

#include <variant>

#include "plait/op-attrs/record.h"

// The update rules, names and defaults are those of PyTorch's optimizers.

namespace plait {

struct SgdAttrs {
  double lr = 1e-3;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;

  static constexpr std::string_view name = "sgd";
  static constexpr auto fields() {
    using A = SgdAttrs;
    return std::tuple{field("lr", &A::lr), field("momentum", &A::momentum),
                      field("nesterov", &A::nesterov), field("weight_decay", &A::weight_decay)};
  }
};

/// The attributes of Adam and AdamW, which differ in where the weight decay enters.
template <bool decoupled>
struct BasicAdamAttrs {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = decoupled ? 0.01 : 0;

  static constexpr std::string_view name = decoupled ? "adamw" : "adam";
  static constexpr auto fields() {
    using A = BasicAdamAttrs;
    return std::tuple{field("lr", &A::lr), field("beta1", &A::beta1), field("beta2", &A::beta2),
                      field("eps", &A::eps), field("weight_decay", &A::weight_decay)};
  }
};

using AdamAttrs = BasicAdamAttrs<false>;
using AdamWAttrs = BasicAdamAttrs<true>;

using OptimizerAttrs = std::variant<SgdAttrs, AdamAttrs, AdamWAttrs>;

/// Refuses values outside the range in which the rule is defined.
void check_optimizer(OptimizerAttrs const &optimizer);

/// The float32 tensors, each shaped like the weight and zero at first, that the optimizer keeps.
std::span<std::string_view const> state_names(OptimizerAttrs const &optimizer);

std::string_view name_of(OptimizerAttrs const &optimizer);
Attributes attributes_of(OptimizerAttrs const &optimizer);
std::string to_string(OptimizerAttrs const &optimizer);
OptimizerAttrs make_optimizer(std::string_view name, Attributes const &attributes = {});

} // namespace plait
