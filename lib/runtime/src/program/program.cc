#include "plait/op-attrs/format.h"
#include "program/program_impl.h"

namespace plait {
namespace {

std::vector<Operand> describe_ports(StepList const &list, std::vector<Port> const &ports) {
  std::vector<Operand> operands;
  operands.reserve(ports.size());
  for (Port const &port : ports) {
    operands.push_back({port.name, list[port.value].shape});
  }
  return operands;
}

/// A product's backward is one more product for each factor with a gradient. Other operators cost
/// about as much as in forward.
double backward_passes(Call const &call) {
  if (!info_of(call.attrs).is_product) {
    return 1;
  }
  if (call.weights.empty()) {
    return 2;
  }
  return (call.input_gradients[0] ? 1 : 0) + (call.weight_gradients[0] ? 1 : 0);
}

} // namespace

std::string gradient_name(std::string_view name) {
  return fmt::format("grad.{}", name);
}

std::vector<Operand> Program::inputs() const {
  return describe_ports(impl_->list, impl_->list.inputs);
}

std::vector<Operand> Program::outputs() const {
  return describe_ports(impl_->list, impl_->list.outputs);
}

std::vector<VariableOperand> Program::variables() const {
  std::vector<VariableOperand> variables;
  for (size_t i = 0; i < impl_->list.values.size(); ++i) {
    if (Value const &value = impl_->list.values[i];
        value.storage == Storage::variable && impl_->is_used[i]) {
      variables.push_back({value.name, value.shape, value.initializer});
    }
  }
  return variables;
}

std::vector<std::string> Program::updated_weights() const {
  std::vector<ValueId> weights;
  for (Impl::PlacedStep const &placed : impl_->steps) {
    if (auto const *const update = std::get_if<UpdateStep>(&placed.step)) {
      std::ranges::transform(update->weights, std::back_inserter(weights), &WeightUpdate::weight);
    }
  }
  std::ranges::sort(weights);
  std::vector<std::string> names(weights.size());
  std::ranges::transform(weights, names.begin(), [&](ValueId id) { return impl_->list[id].name; });
  return names;
}

int64_t Program::arena_bytes() const {
  return impl_->arena_bytes;
}

int64_t Program::variable_bytes() const {
  int64_t bytes = 0;
  for (VariableOperand const &variable : variables()) {
    bytes = checked_sum(bytes, byte_count(variable.shape));
  }
  return bytes;
}

double Program::flops() const {
  double flops = 0;
  for (Call const &call : impl_->list.calls) {
    bool const has_backward = !call.output_gradients.empty();
    flops += impl_->list.signature(call).flops * (1 + (has_backward ? backward_passes(call) : 0));
  }
  return flops;
}

std::string to_string(Program const &program) {
  Program::Impl const &impl = program.impl();
  std::string text;
  std::optional<Phase> phase;
  for (Program::Impl::PlacedStep const &placed : impl.steps) {
    if (std::exchange(phase, placed.phase) != placed.phase) {
      text += fmt::format("{}:\n", placed.phase);
    }
    text += fmt::format("  {}\n", to_string(impl.list, placed.step));
  }
  text += fmt::format("arena of {} bytes:\n", impl.arena_bytes);
  for (size_t i = 0; i < impl.list.values.size(); ++i) {
    Value const &value = impl.list.values[i];
    if (value.alias_of) {
      text +=
          fmt::format("  {} {} in {}\n", value.name, value.shape, impl.list[*value.alias_of].name);
    } else if (std::optional<int64_t> const offset = impl.offsets[i]) {
      text += fmt::format("  {} {} {} at {}\n", value.name, value.shape,
                          to_string(value.order, value.shape.rank()), *offset);
    }
  }
  return text;
}

} // namespace plait
