#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "job.h"
#include "plait/op-attrs/format.h"
#include "plait/op-attrs/json.h"
#include "plait/runtime/graph_json.h"
#include "plait/runtime/trainer.h"
#include "plait/runtime/transforms.h"
#include "terminal.h"

namespace plait::cli {
namespace {

/// The model compiled both ways. Not every graph can be trained without knowing its data.
struct Programs {
  Program inference;
  std::optional<Program> training;
  std::string why_not_training;
};

Program training_program(Model const &model, Device const &device) {
  return compile_training(model.graph, model.config, *random_dataset(model.graph, model.config),
                          device);
}

Programs compile_both(Model const &model, Device const &device) {
  Programs programs{compile(with_precision(model.graph, model.config.precision), device)};
  try {
    programs.training = training_program(model, device);
  } catch (InvalidArgument const &error) {
    programs.why_not_training = error.what();
  }
  return programs;
}

std::string shapes_of(ComputationGraph const &graph, std::vector<TensorId> const &tensors) {
  std::vector<std::string> shapes(tensors.size());
  std::ranges::transform(tensors, shapes.begin(),
                         [&](TensorId id) { return to_string(graph[id].shape); });
  return fmt::format("{}", fmt::join(shapes, ", "));
}

int64_t elements_of(ComputationGraph const &graph, std::vector<TensorId> const &tensors) {
  int64_t count = 0;
  for (TensorId const id : tensors) {
    count += element_count(graph[id].shape.dims);
  }
  return count;
}

std::string as_text(ComputationGraph const &graph, Programs const &programs) {
  std::vector<std::vector<std::string>> rows{{"name", "operator", "output", "weights", "FLOP"}};
  for (GraphTensor const &tensor : graph.tensors()) {
    if (!tensor.node) {
      bool const is_weight = tensor.role == TensorRole::weight;
      rows.push_back({tensor.name, std::string{name_of(tensor.role)}, to_string(tensor.shape),
                      is_weight ? with_commas(element_count(tensor.shape.dims)) : "", ""});
    }
  }
  for (Node const &node : graph.nodes()) {
    double const flops = graph.signature(node).flops;
    rows.push_back({node.name, std::string{name_of(node.attrs)}, shapes_of(graph, node.outputs),
                    node.weights.empty() ? "" : with_commas(elements_of(graph, node.weights)),
                    flops > 0 ? with_prefix(flops) : ""});
  }
  auto const summary = [](Program const &program) {
    return fmt::format("{}FLOP, {} of variables, {} of arena", with_prefix(program.flops()),
                       format_bytes(program.variable_bytes()), format_bytes(program.arena_bytes()));
  };
  return fmt::format("{}\nweights    {}\ninference  {}\ntraining   {}\n", table(rows, 3),
                     with_commas(weight_count(graph)), summary(programs.inference),
                     programs.training ? summary(*programs.training)
                                       : "unknown: " + printable(programs.why_not_training));
}

std::string as_json(ComputationGraph const &graph, Programs const &programs) {
  auto const tensors = [&](std::span<TensorId const> ids) {
    Json list = Json::array();
    for (TensorId const id : ids) {
      TensorShape const &shape = graph[id].shape;
      list.push_back({{"name", graph[id].name},
                      {"dims", std::vector<int64_t>{shape.dims.begin(), shape.dims.end()}},
                      {"dtype", name_of(shape.dtype)}});
    }
    return list;
  };
  auto const summary = [](Program const &program) {
    return Json{{"flops", program.flops()},
                {"variable_bytes", program.variable_bytes()},
                {"arena_bytes", program.arena_bytes()}};
  };
  Json nodes = Json::array();
  for (Node const &node : graph.nodes()) {
    OpCost const cost = cost_of(graph.signature(node));
    nodes.push_back({{"name", node.name},
                     {"op", name_of(node.attrs)},
                     {"attrs", attributes_to_json(attributes_of(node.attrs))},
                     {"inputs", tensors(node.inputs)},
                     {"weights", tensors(node.weights)},
                     {"buffers", tensors(node.buffers)},
                     {"outputs", tensors(node.outputs)},
                     {"flops", cost.flops},
                     {"bytes", cost.bytes}});
  }
  Json const report{{"inputs", tensors(graph.inputs())},
                    {"nodes", std::move(nodes)},
                    {"outputs", tensors(graph.outputs())},
                    {"weight_count", weight_count(graph)},
                    {"inference", summary(programs.inference)},
                    {"training", programs.training ? summary(*programs.training) : Json()}};
  return report.dump(1) + "\n";
}

std::string dot_escaped(std::string_view text) {
  std::string result;
  for (char const letter : printable(text)) {
    result += letter == '"' || letter == '\\' ? std::string{'\\', letter}
              : letter == '&'                 ? "&amp;"
                                              : std::string{letter};
  }
  return result;
}

std::string as_dot(ComputationGraph const &graph) {
  auto const source = [&](TensorId id) {
    std::optional<size_t> const node = graph[id].node;
    return node ? fmt::format("n{}", *node) : fmt::format("t{}", static_cast<size_t>(id));
  };
  std::string text = "digraph plait {\n  node [shape=box, style=rounded, fontname=sans];\n"
                     "  edge [fontname=sans, fontsize=10];\n";
  auto const edge = [&](TensorId id, std::string_view to) {
    text += fmt::format("  {} -> {} [label=\" {}\"{}];\n", source(id), to, graph[id].shape,
                        graph[id].role == TensorRole::weight ? ", style=dashed" : "");
  };
  for (GraphTensor const &tensor : graph.tensors()) {
    if (!tensor.node) {
      text += fmt::format("  {} [shape=ellipse, label=\"{}\"];\n", source(graph.at(tensor.name)),
                          dot_escaped(tensor.name));
    }
  }
  for (size_t index = 0; index < graph.nodes().size(); ++index) {
    Node const &node = graph.nodes()[index];
    text += fmt::format("  n{} [label=\"{}\\n{}\"];\n", index, dot_escaped(node.name),
                        dot_escaped(name_of(node.attrs)));
    for (auto const *const operands : {&node.inputs, &node.weights}) {
      for (TensorId const id : *operands) {
        if (graph[id].node != index) {
          edge(id, fmt::format("n{}", index));
        }
      }
    }
  }
  for (TensorId const id : graph.outputs()) {
    std::string const sink = fmt::format("out{}", static_cast<size_t>(id));
    text += fmt::format("  {} [shape=ellipse, label=\"output\"];\n", sink);
    edge(id, sink);
  }
  return text + "}\n";
}

} // namespace

void inspect(Options const &options) {
  Model model = load_model(options);
  if (model.config.batch_size) {
    model.graph = with_batch_size(model.graph, *model.config.batch_size);
  }
  if (options.graph) {
    print(graph_to_json(model.graph));
  } else if (options.dot) {
    print(as_dot(model.graph));
  } else if (options.program) {
    print(to_string(training_program(model, open_device(options))));
  } else {
    print(
        (options.json ? as_json : as_text)(model.graph, compile_both(model, open_device(options))));
  }
}

} // namespace plait::cli
