#pragma once

#include "plait/models/models.h"
#include "runtime/fixtures.h"

namespace plait::test {

/// Decorates a test that compares with the CPU.
inline doctest::skip needs_cpu() {
  return doctest::skip{!Device::is_built(DeviceKind::cpu)};
}

inline constexpr std::array small_models{"mlp", "cnn", "gpt"};

/// A built-in model, small enough for the emulator, with a recipe for batches of 4.
inline Model small_model(std::string const &name) {
  using Sizes = std::vector<int64_t>;
  std::map<std::string, Attributes> const settings{
      {"mlp", {{"in_features", 12}, {"hidden", Sizes{16}}, {"classes", 3}}},
      {"cnn", {{"image_size", Sizes{8, 6}}, {"channels", Sizes{4, 8}}, {"hidden", 16}}},
      {"autoencoder", {{"in_features", 6}, {"hidden", Sizes{8}}, {"latent", 4}}},
      {"resnet18", {{"image_size", 40}, {"width", 2}, {"classes", 4}}},
      {"bert", {{"vocabulary", 11}, {"sequence", 6}, {"layers", 1}, {"width", 16}}},
      {"gpt",
       {{"vocabulary", 11},
        {"sequence", 6},
        {"layers", 1},
        {"width", 16},
        {"heads", 2},
        {"dropout", 0.2}}}};
  Model model = make_model(name, settings.at(name));
  // The gradient of a key's bias is rounding alone, which Adam would blow up unless eps hides it.
  model.config.optimizer = name == "cnn" || name == "resnet18"
                               ? OptimizerAttrs{SgdAttrs{.lr = 0.03, .momentum = 0.9}}
                               : AdamWAttrs{.lr = 0.01, .eps = 1e-4};
  model.config.schedule = ConstantSchedule{.warmup_steps = 2};
  model.config.batch_size = 4;
  model.config.seed = 7;
  return model;
}

/// Ten samples, so that every third batch is short.
inline std::shared_ptr<Dataset const> samples_for(Model const &model) {
  return slice_dataset(random_dataset(model.graph, model.config), 0, 10);
}

/// Turns on all that lengthens a step.
inline Model with_everything(Model model) {
  model.config.micro_batches = 2;
  model.config.clip_norm = 0.5;
  model.config.groups = {{.match = {"*.bias"}, .optimizer = {"sgd", {{"lr", 0.02}}}},
                         {.match = {"*fc1.weight"}, .l1 = 0.01, .l2 = 0.02}};
  return model;
}

inline Session session_on(Device const &device, Model const &model) {
  return {device, model.graph, model.config, samples_for(model)};
}

inline void check_all_close(Snapshot const &got, Snapshot const &wanted) {
  REQUIRE(got.size() == wanted.size());
  for (auto const &variable : wanted) {
    INFO(variable.first);
    check_close(got.at(variable.first), variable.second);
  }
}

} // namespace plait::test
