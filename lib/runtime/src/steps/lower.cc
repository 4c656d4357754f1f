#include "steps/lower.h"

#include <algorithm>

namespace plait {
namespace {

std::vector<ValueId> values_of(std::vector<TensorId> const &tensors) {
  std::vector<ValueId> values(tensors.size());
  std::ranges::transform(tensors, values.begin(), value_of);
  return values;
}

std::vector<bool> needed_nodes(ComputationGraph const &graph) {
  std::vector<bool> needed(graph.nodes().size());
  auto const need = [&](TensorId id) {
    if (GraphTensor const &tensor = graph[id]; tensor.role == TensorRole::result && tensor.node) {
      needed[*tensor.node] = true;
    }
  };
  std::ranges::for_each(graph.outputs(), need);
  for (size_t i = needed.size(); i-- > 0;) {
    if (needed[i]) {
      std::ranges::for_each(graph.nodes()[i].inputs, need);
      std::ranges::for_each(graph.nodes()[i].weights, need);
    }
  }
  return needed;
}

Storage storage_of(TensorRole role) {
  switch (role) {
    case TensorRole::input: return Storage::lasting;
    case TensorRole::weight:
    case TensorRole::buffer: return Storage::variable;
    case TensorRole::result: break;
  }
  return Storage::temporary;
}

} // namespace

StepList make_calls(ComputationGraph const &graph) {
  StepList steps;
  for (GraphTensor const &tensor : graph.tensors()) {
    steps.add({.name = tensor.name,
               .shape = tensor.shape,
               .storage = storage_of(tensor.role),
               .may_shrink = std::ranges::any_of(
                   tensor.input_dims, [](InputDim const &dim) { return !dim.name.empty(); }),
               .initializer = tensor.initializer});
  }
  for (TensorId const input : graph.inputs()) {
    steps.inputs.push_back({graph[input].name, value_of(input), graph[input].input_dims});
  }
  for (TensorId const output : graph.outputs()) {
    steps.outputs.push_back({graph[output].name, value_of(output)});
    steps.make_lasting(value_of(output));
  }
  std::vector<bool> const needed = needed_nodes(graph);
  for (size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) {
      continue;
    }
    Node const &node = graph.nodes()[i];
    Call const &call = steps.calls.emplace_back(
        Call{node.name, node.attrs, values_of(node.inputs), values_of(node.weights),
             values_of(node.buffers), values_of(node.outputs)});
    bool const may_shrink =
        std::ranges::any_of(call.inputs, [&](ValueId input) { return steps[input].may_shrink; });
    for (ValueId const output : call.outputs) {
      steps[output].may_shrink = may_shrink;
    }
  }
  return steps;
}

StepList lower(ComputationGraph const &graph, CompileOptions const &options, DeviceKind device) {
  StepList steps = make_calls(graph);
  if (options.rewrites) {
    fold_activations(steps);
    choose_orders(steps);
    alias_views(steps);
  }
  for (size_t call = 0; call < steps.calls.size(); ++call) {
    if (!steps.calls[call].is_view) {
      steps[Phase::pass].emplace_back(ForwardStep{call});
    }
  }
  WeightGradients const gradients = add_backward(steps, graph, options);
  add_updates(steps, options, gradients, add_narrow_copies(steps), device);
  return steps;
}

} // namespace plait
