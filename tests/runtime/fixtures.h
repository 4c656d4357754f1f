#pragma once

#include "plait/runtime/builder.h"
#include "plait/runtime/trainer.h"
#include "support/arrays.h"
#include "support/errors.h"

namespace plait::test {

using Snapshot = std::map<std::string, Values>;

/// A copy of every float32 variable.
inline Snapshot snapshot(Variables const &variables) {
  Snapshot copy;
  for (std::string const &name : variables.names()) {
    if (Array const array = variables.to_array(name); array.shape.dtype == DType::float32) {
      copy[name] = values_of(array);
    }
  }
  return copy;
}

/// Six features to three classes, through "fc1" and "fc2".
inline ComputationGraph classifier(int64_t hidden = 8) {
  GraphBuilder builder;
  TensorId x = builder.input("input", {{"batch", 8}, 6});
  x = builder.add("fc1", LinearAttrs{.out_features = hidden, .activation = Activation::tanh}, {x});
  builder.output(builder.add("fc2", LinearAttrs{3}, {x}));
  return builder.build();
}

/// The same task, with the features as an image.
inline ComputationGraph convolutional_classifier() {
  GraphBuilder builder;
  TensorId x = builder.input("input", {{"batch", 8}, 1, 2, 3});
  x = builder.add("conv", Conv2dAttrs{.out_channels = 4, .kernel_size = {3, 3}, .padding = {1, 1}},
                  {x});
  x = builder.add("bn", BatchNormAttrs{}, {x});
  x = builder.add("silu", ActivationAttrs{Activation::silu}, {x});
  x = builder.add("flat", FlattenAttrs{}, {x});
  builder.output(builder.add("fc", LinearAttrs{3}, {x}));
  return builder.build();
}

inline NamedArrays labelled_samples(int64_t count) {
  return {{"input", random_floats({count, 6}, 1)}, {"target", random_ids({count}, 3, 2)}};
}

/// A trainer with variables of its own.
struct Session {
  Session(ComputationGraph const &model, TrainConfig const &config, NamedArrays const &data,
          int threads = 1)
      : Session(Device::cpu(threads), model, config, array_dataset(data)) {}

  Session(Device const &device, ComputationGraph const &model, TrainConfig const &config,
          std::shared_ptr<Dataset const> const &data)
      : variables(device), trainer(model, config, data, variables) {}

  /// Returns the losses.
  Values train(int steps) {
    Values losses(steps);
    for (double &loss : losses) {
      loss = trainer.step().loss;
    }
    return losses;
  }

  Values operator[](std::string_view name) const { return values_of(variables.to_array(name)); }

  Variables variables;
  Trainer trainer;
};

} // namespace plait::test
