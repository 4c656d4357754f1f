#include "plait/runtime/transforms.h"

#include "names.h"
#include "plait/op-attrs/format.h"
#include "plait/runtime/builder.h"

namespace plait {
namespace {

/// Builds `graph` again. `edit_input(dims)` may change each input's sizes, and
/// `edit_node(builder, attrs, inputs)` each node before it is added.
template <class EditInput, class EditNode>
ComputationGraph rebuild(ComputationGraph const &graph, EditInput const &edit_input,
                         EditNode const &edit_node) {
  GraphBuilder builder;
  auto const counterpart = [&](TensorId old) { return builder.graph().at(graph[old].name); };
  for (GraphTensor const &tensor : graph.tensors()) {
    if (tensor.role == TensorRole::input) {
      std::vector<InputDim> dims = tensor.input_dims;
      in_context(fmt::format("input '{}'", tensor.name), [&] { edit_input(dims); });
      builder.input(tensor.name, dims, tensor.shape.dtype);
    } else if (tensor.role == TensorRole::weight) {
      builder.weight(tensor.name, tensor.shape, tensor.initializer);
    } else if (tensor.role == TensorRole::buffer) {
      builder.buffer(tensor.name, tensor.shape, tensor.initializer);
    }
  }
  for (Node const &node : graph.nodes()) {
    OpSignature const signature = graph.signature(node);
    WeightChoices choices;
    for (size_t i = 0; i < node.weights.size(); ++i) {
      choices[signature.weights[i].name] = counterpart(node.weights[i]);
    }
    for (size_t i = 0; i < node.buffers.size(); ++i) {
      choices[signature.buffers[i].name] = counterpart(node.buffers[i]);
    }
    OpAttrs attrs = node.attrs;
    std::vector<TensorId> inputs(node.inputs.size());
    std::ranges::transform(node.inputs, inputs.begin(), counterpart);
    edit_node(builder, attrs, inputs);
    std::vector<TensorId> const outputs = builder.add_node(node.name, attrs, inputs, choices);
    require(outputs.size() == node.outputs.size(), "node '{}' would have {} outputs, not {}",
            node.name, outputs.size(), node.outputs.size());
  }
  for (TensorId const output : graph.outputs()) {
    builder.output(counterpart(output));
  }
  return builder.build();
}

void keep_node(GraphBuilder &, OpAttrs &, std::vector<TensorId> &) {}

bool accepts(GraphBuilder const &builder, OpAttrs const &attrs,
             std::vector<TensorId> const &inputs) {
  try {
    builder.graph().signature({.attrs = attrs, .inputs = inputs});
    return true;
  } catch (InvalidArgument const &) {
    return false;
  }
}

} // namespace

ComputationGraph with_batch_size(ComputationGraph const &graph, int64_t size) {
  auto const set_batch = [&](std::vector<InputDim> &dims) {
    require(!dims.empty(), "it has no dimensions, so none can count the samples");
    dims.front() = {"batch", size};
  };
  return in_context(fmt::format("with a batch of {}", size),
                    [&] { return rebuild(graph, set_batch, keep_node); });
}

ComputationGraph with_dim(ComputationGraph const &graph, std::string_view name, int64_t size) {
  std::vector<InputDim> named;
  for (TensorId const input : graph.inputs()) {
    std::ranges::copy_if(graph[input].input_dims, std::back_inserter(named),
                         [](InputDim const &dim) { return !dim.name.empty(); });
  }
  index_named("variable dimension", name, named);
  auto const set_size = [&](std::vector<InputDim> &dims) {
    for (InputDim &dim : dims) {
      dim.size = dim.name == name ? size : dim.size;
    }
  };
  return in_context(fmt::format("with {} = {}", name, size),
                    [&] { return rebuild(graph, set_size, keep_node); });
}

ComputationGraph with_precision(ComputationGraph const &graph, DType dtype) {
  require(is_floating(dtype), "the precision must be a floating dtype, got {}", dtype);
  if (dtype == DType::float32) {
    return graph;
  }
  GraphBuilder const original{graph};
  std::map<TensorId, TensorId> narrowed;
  auto const narrow = [&](GraphBuilder &builder, OpAttrs &attrs, std::vector<TensorId> &inputs) {
    attrs = with_result_dtype(std::move(attrs), dtype);
    // Other operators follow their inputs, unless those now disagree.
    if (!info_of(attrs).is_product && accepts(builder, attrs, inputs)) {
      return;
    }
    for (TensorId &input : inputs) {
      DType const given = builder.shape(input).dtype;
      if (is_floating(given) && given != dtype) {
        if (!narrowed.contains(input)) {
          std::string const name = fmt::format("{}.{}", builder.graph()[input].name, dtype);
          narrowed[input] = builder.add(builder.unused_name(original.unused_name(name)),
                                        CastAttrs{dtype}, {input});
        }
        input = narrowed[input];
      }
    }
  };
  return rebuild(graph, [](std::vector<InputDim> &) {}, narrow);
}

} // namespace plait
