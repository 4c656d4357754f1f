#pragma once

#include <filesystem>

#include "plait/runtime/graph.h"

// The format is described in docs/graphs.md.

namespace plait {

ComputationGraph graph_from_json(std::string_view text);
std::string graph_to_json(ComputationGraph const &graph);

/// Errors name the file.
ComputationGraph read_graph(std::filesystem::path const &path);

} // namespace plait
