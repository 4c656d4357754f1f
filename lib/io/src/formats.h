#pragma once

#include "stored_array.h"

// Each format's content as it is stored. The arrays share the bytes they are given where they can.

namespace plait::io {

/// Plain or gzip.
StoredArray parse_idx(Bytes const &content);

/// Whether `content` starts as a plain IDX file does.
bool is_idx(Bytes const &content);

StoredArray parse_npy(Bytes const &content);

struct StoredTensorFile {
  StoredArrays tensors;
  std::map<std::string, std::string, std::less<>> metadata;
};

StoredTensorFile parse_safetensors(Bytes const &content);

} // namespace plait::io
