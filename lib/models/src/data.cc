#include "plait/models/models.h"

namespace plait {

DataSplits open_data_for(Model const &model, std::filesystem::path const &path,
                         std::optional<double> holdout) {
  constexpr double token_holdout = 0.05;
  DataOptions options;
  if (!model.graph.inputs().empty()) {
    TensorShape const &first = model.graph[model.graph.inputs().front()].shape;
    if (is_index(first.dtype) && first.rank() == 2) {
      options = {first.dims[1], token_holdout, model.mask_token};
    }
  }
  options.holdout = holdout.value_or(options.holdout);
  return open_data(path, options);
}

} // namespace plait
