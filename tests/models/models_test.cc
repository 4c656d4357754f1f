#include "plait/models/models.h"

#include "plait/runtime/graph_json.h"
#include "plait/runtime/trainer.h"
#include "support/arrays.h"
#include "support/errors.h"

namespace plait::test {
namespace {

using Sizes = std::vector<int64_t>;

std::string weights_of(ComputationGraph const &graph) {
  std::string text;
  for (GraphTensor const &tensor : graph.tensors()) {
    if (tensor.role == TensorRole::weight) {
      text += tensor.name + to_string(tensor.shape.dims) + " ";
    }
  }
  return text;
}

/// Checks that a model learns one batch of random samples by heart.
void check_learns(std::string_view name, Attributes const &settings) {
  INFO(name);
  auto [graph, config] = make_model(name, settings);
  config.batch_size = 8;
  config.optimizer = AdamAttrs{0.01};
  config.schedule = ConstantSchedule{};
  Variables variables{Device::cpu(1)};
  Trainer trainer{graph, config, slice_dataset(random_dataset(graph, config), 0, 8), variables};
  double const first = trainer.step().loss;
  double last = first;
  for (int step = 0; step < 100 && last >= first / 4; ++step) {
    last = trainer.step().loss;
  }
  CHECK(last < first / 4);
}

TEST_CASE("mlp") {
  CHECK(weight_count(make_model("mlp").graph) == 785 * 1024 + 1025 * 1024 + 1025 * 10);
  Attributes const small{{"in_features", 12}, {"hidden", Sizes{16}}, {"classes", 3}};
  CHECK(weights_of(make_model("mlp", small).graph) ==
        "fc1.weight[16, 12] fc1.bias[16] fc2.weight[3, 16] fc2.bias[3] ");
  CHECK(weight_count(make_model("mlp", {{"hidden", Sizes{}}}).graph) == 7850);
  check_learns("mlp", small);
}

TEST_CASE("cnn") {
  CHECK(weights_of(make_model("cnn").graph) ==
        "conv1.weight[32, 1, 3, 3] bn1.weight[32] bn1.bias[32] "
        "conv2.weight[64, 32, 3, 3] bn2.weight[64] bn2.bias[64] "
        "fc1.weight[128, 3136] fc1.bias[128] fc2.weight[10, 128] fc2.bias[10] ");
  check_learns("cnn", {{"image_size", Sizes{8, 6}}, {"channels", Sizes{4, 8}}, {"hidden", 16}});
}

TEST_CASE("every model accepts the settings it lists, and survives JSON") {
  for (ModelInfo const &info : builtin_models()) {
    INFO(info.name);
    std::string const text = graph_to_json(make_model(info.name).graph);
    CHECK((graph_to_json(make_model(info.name, info.settings).graph) == text));
    CHECK((graph_to_json(graph_from_json(text)) == text));
  }
}

TEST_CASE("wrong settings are named") {
  auto const refuses = [](std::string_view name, Attributes const &settings,
                          std::string_view message) {
    check_error<InvalidArgument>([&] { make_model(name, settings); }, message);
  };
  refuses("cnm", {}, "did you mean 'cnn'");
  refuses("mlp", {{"hiden", 3}}, "did you mean 'hidden'");
  refuses("mlp", {{"hidden", Sizes{3, 0}}}, "mlp: hidden must be at least 1, got 0");
  refuses("mlp", {{"classes", 1.5}}, "classes");
  refuses("mlp", {{"activation", "rleu"}}, "'relu'");
  refuses("cnn", {{"image_size", Sizes{2, 2}}}, "pool2");
}

} // namespace
} // namespace plait::test
