#include "plait/runtime/graph_json.h"

#include <fmt/ranges.h>

#include "json_fields.h"
#include "plait/io/file.h"
#include "plait/runtime/builder.h"

namespace plait {
namespace {

constexpr int64_t format_version = 1;

Initializer read_initializer(Json const &json) {
  auto const [type, attributes] = typed_from_json(json);
  return make_initializer(type, attributes);
}

void read_input(Json const &json, GraphBuilder &builder) {
  check_keys(json, {"name", "dims"}, {"dtype"});
  std::vector<InputDim> dims;
  for_elements(json, "dims", [&](Json const &dim) {
    if (dim.is_object()) {
      check_keys(dim, {"name", "max"});
      dims.emplace_back(member<std::string>(dim, "name"), member<int64_t>(dim, "max"));
      require(!dims.back().name.empty(), "a name must not be empty");
    } else {
      dims.emplace_back(json_as<int64_t>(dim));
    }
  });
  builder.input(member<std::string>(json, "name"), dims, member(json, "dtype", DType::float32));
}

void read_variable(Json const &json, GraphBuilder &builder, TensorRole role) {
  check_keys(json, {"name", "dims", "initializer"}, {"dtype"});
  auto const name = member<std::string>(json, "name");
  TensorShape const shape{Dims{member<std::vector<int64_t>>(json, "dims")},
                          member(json, "dtype", DType::float32)};
  Initializer const initializer = read_initializer(json["initializer"]);
  if (role == TensorRole::weight) {
    builder.weight(name, shape, initializer);
  } else {
    builder.buffer(name, shape, initializer);
  }
}

TensorId read_reference(Json const &json, GraphBuilder const &builder) {
  return builder.graph().at(json_as<std::string>(json));
}

void read_node(Json const &json, GraphBuilder &builder) {
  check_keys(json, {"name", "op", "inputs"}, {"attrs", "weights"});
  auto const name = member<std::string>(json, "name");
  std::vector<TensorId> inputs;
  WeightChoices choices;
  OpAttrs const attrs = in_context(fmt::format("node '{}'", name), [&] {
    for_elements(json, "inputs",
                 [&](Json const &input) { inputs.push_back(read_reference(input, builder)); });
    if (json.contains("weights")) {
      require(json["weights"].is_object(), "'weights' must be an object, got {}",
              json["weights"].type_name());
      for (auto const &item : json["weights"].items()) {
        if (item.value().is_string()) {
          choices[item.key()] = read_reference(item.value(), builder);
        } else {
          choices[item.key()] = read_initializer(item.value());
        }
      }
    }
    return op_from_json(json);
  });
  builder.add_node(name, attrs, inputs, choices);
}

Json write_initializer(Initializer const &initializer) {
  return typed_to_json(name_of(initializer), attributes_of(initializer));
}

Json write_tensor(GraphTensor const &tensor) {
  Json dims = Json::array();
  for (int dim = 0; dim < tensor.shape.rank(); ++dim) {
    int64_t const size = tensor.shape.dims[dim];
    bool const varies = tensor.role == TensorRole::input && !tensor.input_dims[dim].name.empty();
    dims.push_back(varies ? Json{{"name", tensor.input_dims[dim].name}, {"max", size}}
                          : Json(size));
  }
  Json json{{"name", tensor.name}, {"dims", dims}, {"dtype", name_of(tensor.shape.dtype)}};
  if (tensor.role != TensorRole::input) {
    json["initializer"] = write_initializer(tensor.initializer);
  }
  return json;
}

Json write_names(ComputationGraph const &graph, std::span<TensorId const> tensors) {
  Json names = Json::array();
  for (TensorId const tensor : tensors) {
    names.push_back(graph[tensor].name);
  }
  return names;
}

Json write_node(ComputationGraph const &graph, size_t index) {
  Node const &node = graph.nodes()[index];
  Json json{{"name", node.name},
            {"op", name_of(node.attrs)},
            {"inputs", write_names(graph, node.inputs)}};
  json.update(op_to_json(node.attrs));
  auto const write_choices = [&](std::vector<TensorId> const &tensors,
                                 std::vector<VariableOperand> const &operands) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      GraphTensor const &tensor = graph[tensors[i]];
      if (tensor.node != index) {
        json["weights"][operands[i].name] = tensor.name;
      } else if (tensor.initializer != operands[i].initializer) {
        json["weights"][operands[i].name] = write_initializer(tensor.initializer);
      }
    }
  };
  OpSignature const signature = graph.signature(node);
  write_choices(node.weights, signature.weights);
  write_choices(node.buffers, signature.buffers);
  return json;
}

std::string one_line(Json const &json) {
  try {
    return json.dump();
  } catch (Json::type_error const &) {
    fail("JSON cannot hold a name that is not UTF-8: {}",
         json.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
}

} // namespace

ComputationGraph graph_from_json(std::string_view text) {
  Json const json = parse_json(text);
  check_version(json, format_version);
  check_keys(json, {"version", "inputs", "nodes", "outputs"}, {"weights", "buffers"});
  GraphBuilder builder;
  for_elements(json, "inputs", [&](Json const &input) { read_input(input, builder); });
  for_elements(json, "weights",
               [&](Json const &weight) { read_variable(weight, builder, TensorRole::weight); });
  for_elements(json, "buffers",
               [&](Json const &buffer) { read_variable(buffer, builder, TensorRole::buffer); });
  for_elements(json, "nodes", [&](Json const &node) { read_node(node, builder); });
  for_elements(json, "outputs",
               [&](Json const &output) { builder.output(read_reference(output, builder)); });
  return builder.build();
}

std::string graph_to_json(ComputationGraph const &graph) {
  // One line for each tensor and node keeps the file short enough to read and edit.
  std::string text = fmt::format("{{\"version\": {},\n", format_version);
  auto const write_list = [&](std::string_view key, std::vector<std::string> const &lines) {
    text += fmt::format(" \"{}\": [\n  {}],\n", key, fmt::join(lines, ",\n  "));
  };
  for (TensorRole const role : {TensorRole::input, TensorRole::weight, TensorRole::buffer}) {
    std::vector<std::string> lines;
    for (GraphTensor const &tensor : graph.tensors()) {
      if (tensor.role == role && !tensor.node) {
        lines.push_back(one_line(write_tensor(tensor)));
      }
    }
    if (!lines.empty() || role == TensorRole::input) {
      write_list(fmt::format("{}s", role), lines);
    }
  }
  std::vector<std::string> lines(graph.nodes().size());
  for (size_t i = 0; i < lines.size(); ++i) {
    lines[i] = one_line(write_node(graph, i));
  }
  write_list("nodes", lines);
  return fmt::format("{} \"outputs\": {}}}\n", text, one_line(write_names(graph, graph.outputs())));
}

ComputationGraph read_graph(std::filesystem::path const &path) {
  std::string const text = read_text_file(path);
  return in_context(path.string(), [&] { return graph_from_json(text); });
}

} // namespace plait
