#include "plait/runtime/run.h"

#include "job.h"
#include "plait/io/safetensors.h"
#include "plait/runtime/transforms.h"

namespace plait::cli {
namespace {

/// Lets the file decide the variable dimensions, also beyond the largest that the graph declares.
ComputationGraph sized_for(ComputationGraph const &graph, NamedArrays const &inputs) {
  DimSizes sizes;
  for (TensorId const id : graph.inputs()) {
    std::vector<InputDim> const &declared = graph[id].input_dims;
    auto const given = inputs.find(graph[id].name);
    for (int dim = 0;
         given != inputs.end() && dim < given->second.shape.rank() && dim < std::ssize(declared);
         ++dim) {
      if (int64_t const size = given->second.shape.dims[dim];
          !declared[dim].name.empty() && size > declared[dim].size) {
        sizes.emplace(declared[dim].name, size);
      }
    }
  }
  return with_dims(graph, sizes);
}

} // namespace

void run(Options const &options) {
  std::string const &inputs_path = needed(options.inputs, "--inputs");
  std::string const &outputs_path = needed(options.outputs, "--outputs");
  Model const model = load_model(options);
  Variables variables{open_device(options), model.config.seed};
  NamedArrays const inputs = read_safetensors(inputs_path).tensors;
  check_outputs(options);
  use_weights(variables, model.graph, options);

  RunOptions const how{.mode = options.training ? Mode::training : Mode::inference,
                       .gradients = options.gradients,
                       .precision = model.config.precision,
                       .seed = model.config.seed,
                       .rewrites = !options.no_rewrites};
  write_safetensors(outputs_path,
                    {run_graph(sized_for(model.graph, inputs), variables, inputs, how)});
  if (options.save) {
    save_weights(variables, model.graph, *options.save);
  }
}

} // namespace plait::cli
