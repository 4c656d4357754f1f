#pragma once

#include <filesystem>

#include "plait/io/array.h"

namespace plait {

/// Reads what `numpy.save` wrote; the file is mapped if it needs no conversion. Types that Plait
/// lacks are converted as `read_safetensors` converts them.
Array read_npy(std::filesystem::path const &path);

} // namespace plait
