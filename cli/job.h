#pragma once

#include "options.h"
#include "plait/io/dataset.h"
#include "plait/models/models.h"
#include "plait/runtime/trainer.h"

// What the commands share: turning flags into a model, a device, weights and data.

namespace plait::cli {

/// The model, with its config changed first by --config and then by the other flags.
Model load_model(Options const &options);

Device open_device(Options const &options);

/// `source` names where the arrays came from.
void use_weights(Variables &variables, ComputationGraph const &graph, NamedArrays const &arrays,
                 std::string const &source);

/// Loads --weights, if it was given.
void use_weights(Variables &variables, ComputationGraph const &graph, Options const &options);

/// Weights of the right shapes may still be those of a model with other settings.
void warn_if_other_model(TrainState const &saved, ComputationGraph const &graph);

DataSplits load_data(Options const &options, Model const &model);

/// The value of a flag that the command cannot do without.
std::string const &needed(Options::Text const &value, std::string_view flag);

/// Fails before any work is done if an output could not be written, or would replace an input.
void check_outputs(Options const &options);

} // namespace plait::cli
