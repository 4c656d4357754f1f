#include "settings.h"

namespace plait::models {

Model build(Autoencoder const &autoencoder) {
  constexpr int64_t batch_size = 128;
  GraphBuilder builder;
  TensorId x = builder.input("input", {{"batch", batch_size}, autoencoder.in_features});
  auto const layers = [&](std::string_view side, auto const &first, auto const &last) {
    for (auto width = first; width != last; ++width) {
      x = builder.add(fmt::format("{}{}", side, width - first + 1),
                      LinearAttrs{.out_features = *width, .activation = Activation::relu}, {x});
    }
  };
  layers("encoder", autoencoder.hidden.begin(), autoencoder.hidden.end());
  TensorId const code = x = builder.add("code", LinearAttrs{autoencoder.latent}, {x});
  layers("decoder", autoencoder.hidden.rbegin(), autoencoder.hidden.rend());
  builder.output(builder.add("reconstruction", LinearAttrs{autoencoder.in_features}, {x}));
  builder.output(code);
  return {builder.build(),
          {.losses = {{.kind = LossKind::mse, .target = "input"}}, .optimizer = AdamWAttrs{}}};
}

} // namespace plait::models
