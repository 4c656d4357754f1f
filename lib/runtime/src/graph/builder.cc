#include "plait/runtime/builder.h"

#include "names.h"
#include "plait/op-attrs/format.h"

namespace plait {
namespace {

void check_substitute(GraphTensor const &given, VariableOperand const &operand, TensorRole role) {
  require(role != TensorRole::buffer || given.role == TensorRole::buffer,
          "{} must be a buffer, but '{}' is a {}", operand.name, given.name, given.role);
  bool const converts = role == TensorRole::weight && is_floating(given.shape.dtype) &&
                        is_floating(operand.shape.dtype);
  require(given.shape.dims == operand.shape.dims &&
              (converts || given.shape.dtype == operand.shape.dtype),
          "{} must be {}, but '{}' is {}", operand.name, operand.shape, given.name, given.shape);
}

void check_choice_names(WeightChoices const &choices, OpSignature const &signature) {
  std::vector<VariableOperand> operands = signature.weights;
  operands.insert(operands.end(), signature.buffers.begin(), signature.buffers.end());
  for (auto const &choice : choices) {
    index_named("weight", choice.first, operands);
  }
}

} // namespace

GraphBuilder::GraphBuilder(ComputationGraph graph) : graph_(std::move(graph)) {
  graph_.outputs_.clear();
  for (Node const &node : graph_.nodes()) {
    node_names_.insert(node.name);
  }
}

void GraphBuilder::check_new(GraphTensor const &tensor) const {
  require(!tensor.name.empty(), "a name must not be empty");
  require(!tensor.name.starts_with("grad."),
          "names that start with 'grad.' are kept for gradients");
  require(!graph_.find(tensor.name), "the name '{}' is already taken", tensor.name);
  byte_count(tensor.shape);
  if (tensor.role == TensorRole::weight || tensor.role == TensorRole::buffer) {
    resolve_initializer(tensor.initializer, tensor.shape);
  }
}

TensorId GraphBuilder::insert(GraphTensor tensor) {
  in_context(fmt::format("{} '{}'", tensor.role, tensor.name), [&] { check_new(tensor); });
  auto const id = static_cast<TensorId>(graph_.tensors_.size());
  graph_.by_name_.emplace(tensor.name, id);
  graph_.tensors_.push_back(std::move(tensor));
  return id;
}

TensorId GraphBuilder::input(std::string const &name, std::vector<InputDim> const &dims,
                             DType dtype) {
  TensorShape shape{.dtype = dtype};
  in_context(fmt::format("input '{}'", name), [&] {
    for (InputDim const &dim : dims) {
      shape.dims.push_back(dim.size);
      auto const check_agrees = [&](std::vector<InputDim> const &others) {
        for (InputDim const &other : others) {
          require(dim.name.empty() || other.name != dim.name || other.size == dim.size,
                  "dimension '{}' has a maximum of {} here but {} elsewhere", dim.name, dim.size,
                  other.size);
        }
      };
      check_agrees(dims);
      for (TensorId const other : graph_.inputs_) {
        check_agrees(graph_[other].input_dims);
      }
    }
  });
  return graph_.inputs_.emplace_back(insert({name, shape, TensorRole::input, dims}));
}

TensorId GraphBuilder::weight(std::string const &name, TensorShape const &shape,
                              Initializer const &initializer) {
  require(is_floating(shape.dtype), "weight '{}' must have a floating dtype, got {}", name, shape);
  return insert({name, shape, TensorRole::weight, {}, initializer});
}

TensorId GraphBuilder::buffer(std::string const &name, TensorShape const &shape,
                              Initializer const &initializer) {
  return insert({name, shape, TensorRole::buffer, {}, initializer});
}

std::vector<TensorId> GraphBuilder::add_node(std::string const &name, OpAttrs const &attrs,
                                             std::vector<TensorId> const &inputs,
                                             WeightChoices const &choices) {
  Node node{name, attrs, inputs};
  // Everything is checked before anything is inserted.
  std::vector<GraphTensor> added;
  auto const plan = [&](GraphTensor tensor) {
    tensor.node = graph_.nodes_.size();
    check_new(tensor);
    added.push_back(std::move(tensor));
    return static_cast<TensorId>(graph_.tensors_.size() + added.size() - 1);
  };
  auto const variable = [&](VariableOperand const &operand, TensorRole role) {
    auto const choice = choices.find(operand.name);
    bool const chosen = choice != choices.end();
    if (chosen && std::holds_alternative<TensorId>(choice->second)) {
      check_substitute(graph_[std::get<TensorId>(choice->second)], operand, role);
      return std::get<TensorId>(choice->second);
    }
    return plan(
        {.name = name + "." + operand.name,
         .shape = operand.shape,
         .role = role,
         .initializer = chosen ? std::get<Initializer>(choice->second) : operand.initializer});
  };
  in_context(fmt::format("node '{}'", name), [&] {
    require(!name.empty(), "a name must not be empty");
    require(!node_names_.contains(name), "the name '{}' is already taken", name);
    OpSignature const signature = graph_.signature(node);
    check_choice_names(choices, signature);
    for (VariableOperand const &weight : signature.weights) {
      node.weights.push_back(variable(weight, TensorRole::weight));
    }
    for (VariableOperand const &buffer : signature.buffers) {
      node.buffers.push_back(variable(buffer, TensorRole::buffer));
    }
    for (Operand const &output : signature.outputs) {
      node.outputs.push_back(plan({signature.outputs.size() == 1 ? name : name + "." + output.name,
                                   output.shape, TensorRole::result}));
    }
  });
  for (GraphTensor &tensor : added) {
    insert(std::move(tensor));
  }
  node_names_.insert(name);
  return graph_.nodes_.emplace_back(std::move(node)).outputs;
}

TensorId GraphBuilder::add(std::string const &name, OpAttrs const &attrs,
                           std::vector<TensorId> const &inputs, WeightChoices const &choices) {
  return add_node(name, attrs, inputs, choices).front();
}

void GraphBuilder::output(TensorId tensor) {
  std::string const &name = graph_[tensor].name;
  require(std::ranges::count(graph_.outputs_, tensor) == 0, "'{}' is already an output", name);
  graph_.outputs_.push_back(tensor);
}

std::string GraphBuilder::unused_name(std::string wanted) const {
  while (graph_.find(wanted) || node_names_.contains(wanted)) {
    wanted += '_';
  }
  return wanted;
}

ComputationGraph GraphBuilder::build() const {
  require(!graph_.outputs_.empty(), "the graph has no outputs");
  return graph_;
}

} // namespace plait
