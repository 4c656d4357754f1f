#include "plait/op-attrs/optimizer.h"

#include "ops/checks.h"
#include "plait/op-attrs/record_variant.h"

namespace plait {
namespace {

using Variant = RecordVariant<OptimizerAttrs>;

void check(SgdAttrs const &sgd) {
  require_amount("momentum", sgd.momentum);
  require(!sgd.nesterov || sgd.momentum > 0, "nesterov needs a momentum above 0");
}

template <bool decoupled>
void check(BasicAdamAttrs<decoupled> const &adam) {
  require(adam.beta1 >= 0 && adam.beta1 < 1, "beta1 must be in [0, 1), got {}", adam.beta1);
  require(adam.beta2 >= 0 && adam.beta2 < 1, "beta2 must be in [0, 1), got {}", adam.beta2);
  require_amount("eps", adam.eps);
}

std::span<std::string_view const> state_of(SgdAttrs const &sgd) {
  static constexpr auto names = name_list("momentum_buffer");
  return std::span{names}.first(sgd.momentum > 0 ? 1 : 0);
}

template <bool decoupled>
std::span<std::string_view const> state_of(BasicAdamAttrs<decoupled> const &) {
  static constexpr auto names = name_list("exp_avg", "exp_avg_sq");
  return names;
}

} // namespace

void check_optimizer(OptimizerAttrs const &optimizer) {
  auto const check_all = [](auto const &held) {
    require_amount("lr", held.lr);
    require_amount("weight_decay", held.weight_decay);
    check(held);
  };
  in_context(name_of(optimizer), [&] { std::visit(check_all, optimizer); });
}

std::span<std::string_view const> state_names(OptimizerAttrs const &optimizer) {
  return std::visit([](auto const &held) { return state_of(held); }, optimizer);
}

std::string_view name_of(OptimizerAttrs const &optimizer) {
  return Variant::name(optimizer);
}

Attributes attributes_of(OptimizerAttrs const &optimizer) {
  return Variant::attributes(optimizer);
}

std::string to_string(OptimizerAttrs const &optimizer) {
  return to_string(name_of(optimizer), attributes_of(optimizer));
}

OptimizerAttrs make_optimizer(std::string_view name, Attributes const &attributes) {
  OptimizerAttrs const optimizer = Variant::make("optimizer", name, attributes);
  check_optimizer(optimizer);
  return optimizer;
}

} // namespace plait
