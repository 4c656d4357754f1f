#include "job.h"
#include "plait/io/safetensors.h"
#include "plait/op-attrs/format.h"
#include "plait/runtime/checkpoint.h"
#include "progress.h"
#include "terminal.h"

namespace plait::cli {

void eval(Options const &options) {
  Model model = load_model(options);
  Variables variables{open_device(options), model.config.seed};
  DataSplits const splits = load_data(options, model);
  std::shared_ptr<Dataset const> const data = splits.test ? splits.test : splits.train;
  check_outputs(options);
  use_weights(variables, model.graph, options);
  if (options.checkpoint) {
    std::optional<Checkpoint> const checkpoint = read_checkpoint(*options.checkpoint);
    require<FileError>(checkpoint.has_value(), "{}: there is no checkpoint", *options.checkpoint);
    use_weights(variables, model.graph, checkpoint->variables, *options.checkpoint);
    warn_if_other_model(checkpoint->state, model.graph);
  }

  if (!options.predictions || has_targets(model.graph, model.config, *data)) {
    Evaluation const result = Evaluator{model.graph, model.config, data, variables}.evaluate();
    print(fmt::format("{} samples: {}\n", with_commas(data->size()), describe(result)));
  }
  if (options.predictions) {
    write_safetensors(*options.predictions, {predict(model.graph, model.config, *data, variables)});
    print(fmt::format("wrote {}\n", *options.predictions));
  }
  if (!options.weights && !options.checkpoint && weight_count(model.graph) > 0) {
    complain("warning", "the weights are untrained; give --weights or --checkpoint");
  }
}

} // namespace plait::cli
