#include "plait/models/models.h"

#include "plait/runtime/graph_json.h"
#include "plait/runtime/run.h"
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
  Model const model = make_model(name, settings);
  ComputationGraph const &graph = model.graph;
  TrainConfig config = model.config;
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

TEST_CASE("the resnets have torchvision's weights") {
  ComputationGraph const shallow = make_model("resnet18").graph;
  ComputationGraph const deep = make_model("resnet50").graph;
  CHECK(weight_count(shallow) == 11'689'512);
  CHECK(weight_count(deep) == 25'557'032);
  CHECK(shallow[shallow.at("layer2.0.downsample.0.weight")].shape.dims == Dims{128, 64, 1, 1});
  CHECK(deep[deep.at("layer3.5.conv3.weight")].shape.dims == Dims{1024, 256, 1, 1});
  CHECK(deep[deep.at("layer4.2.relu")].shape.dims == Dims{16, 2048, 7, 7});
  for (char const *const name : {"resnet18", "resnet50"}) {
    check_learns(name, {{"image_size", 16}, {"width", 4}, {"classes", 4}});
  }
}

TEST_CASE("autoencoder") {
  Attributes const small{{"in_features", 6}, {"hidden", Sizes{32, 16}}, {"latent", 4}};
  CHECK(weight_count(make_model("autoencoder", small).graph) ==
        7 * 32 + 33 * 16 + 17 * 4 + 5 * 16 + 17 * 32 + 33 * 6);
  check_learns("autoencoder", small);
}

Attributes tiny_transformer(Attributes settings = {}) {
  settings.insert(settings.end(),
                  {{"vocabulary", 11}, {"sequence", 6}, {"layers", 2}, {"width", 32}});
  return settings;
}

TEST_CASE("gpt at the size of GPT-2 has its number of weights") {
  Attributes const gpt2{{"vocabulary", 50257}, {"sequence", 1024}, {"layers", 12},
                        {"width", 768},        {"heads", 12},      {"tied", true}};
  CHECK(weight_count(make_model("gpt", gpt2).graph) == 124'439'808);
}

TEST_CASE("the transformers learn") {
  check_learns("gpt", tiny_transformer());
  check_learns("gpt", tiny_transformer({{"tied", true}}));
  check_learns("bert", tiny_transformer());
}

TEST_CASE("gpt sees no later token, and bert does") {
  auto const logits = [](std::string_view name, Values const &tokens, int64_t position) {
    Variables variables{Device::cpu(1)};
    Values const all = values_of(run_graph(make_model(name, tiny_transformer()).graph, variables,
                                           {{"input", ids({1, std::ssize(tokens)}, tokens)}})
                                     .at("head"));
    return Values{all.begin() + 11 * position, all.begin() + 11 * (position + 1)};
  };
  Values const tokens{1, 2, 3, 4, 5, 6};
  Values const changed{1, 2, 3, 9, 5, 6};
  for (int position = 0; position < 6; ++position) {
    CHECK((logits("gpt", tokens, position) == logits("gpt", changed, position)) == (position < 3));
    CHECK(logits("bert", tokens, position) != logits("bert", changed, position));
  }
  check_close(logits("gpt", {1, 2, 3}, 2), logits("gpt", tokens, 2));
}

TEST_CASE("dropout changes with each step, but not with micro-batches") {
  auto const losses = [](int64_t micro_batches) {
    ComputationGraph const graph = make_model("gpt", tiny_transformer({{"dropout", 0.3}})).graph;
    TrainConfig const config{
        .optimizer = SgdAttrs{0}, .micro_batches = micro_batches, .shuffle = false};
    Variables variables{Device::cpu(1)};
    Trainer trainer{graph, config, slice_dataset(random_dataset(graph, config), 0, 7), variables};
    return Values{trainer.step().loss, trainer.step().loss};
  };
  Values const whole = losses(1);
  CHECK(whole[0] != whole[1]);
  check_close(losses(3), whole);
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
  refuses("gpt", {{"heads", 3}}, "3 heads do not divide a width of 256");
  refuses("bert", {{"dropout", 1.5}}, "1.5");
}

} // namespace
} // namespace plait::test
