#pragma once

#include "read_file.h"

namespace plait::io {

bool is_gzip(Bytes const &content);

/// Unpacks up to `limit` bytes. A shorter result is the whole content, with its checksum verified.
/// Memory grows with what is there, not with `limit`.
Bytes gunzip(Bytes const &content, size_t limit);

} // namespace plait::io
