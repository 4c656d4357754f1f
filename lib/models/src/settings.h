#pragma once

#include "plait/models/models.h"
#include "plait/op-attrs/format.h"
#include "plait/runtime/builder.h"

// A built-in model is a record of its settings, a `build` function, and a place in ModelSettings.

namespace plait::models {

struct Mlp {
  int64_t in_features = 784;
  std::vector<int64_t> hidden{1024, 1024};
  int64_t classes = 10;
  Activation activation = Activation::gelu;

  static constexpr std::string_view name = "mlp";
  static constexpr std::string_view summary = "a fully connected classifier";
  static constexpr auto fields() {
    return std::tuple{field("in_features", &Mlp::in_features), field("hidden", &Mlp::hidden),
                      field("classes", &Mlp::classes), field("activation", &Mlp::activation)};
  }
};

struct Cnn {
  int64_t in_channels = 1;
  Size2 image_size{28, 28};
  std::vector<int64_t> channels{32, 64};
  int64_t hidden = 128;
  int64_t classes = 10;

  static constexpr std::string_view name = "cnn";
  static constexpr std::string_view summary = "a small convolutional classifier";
  static constexpr auto fields() {
    return std::tuple{field("in_channels", &Cnn::in_channels),
                      field("image_size", &Cnn::image_size), field("channels", &Cnn::channels),
                      field("hidden", &Cnn::hidden), field("classes", &Cnn::classes)};
  }
};

Model build(Mlp const &mlp);
Model build(Cnn const &cnn);

using ModelSettings = std::variant<Mlp, Cnn>;

} // namespace plait::models
