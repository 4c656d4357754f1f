#include "plait/io/checksum.h"

#include <zlib.h>

namespace plait {

uint32_t crc32(std::span<std::byte const> bytes, uint32_t before) {
  // zlib takes a null pointer as a request to start again.
  if (bytes.empty()) {
    return before;
  }
  return static_cast<uint32_t>(
      crc32_z(before, reinterpret_cast<Bytef const *>(bytes.data()), bytes.size()));
}

} // namespace plait
