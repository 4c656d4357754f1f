#pragma once

#include <filesystem>

#include "plait/io/array.h"

namespace plait {

/// Reads a file in MNIST's format, plain or gzip. Types that Plait lacks are converted as
/// `read_safetensors` converts them.
Array read_idx(std::filesystem::path const &path);

} // namespace plait
