#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace plait {

/// The CRC-32 of gzip and PNG. `before` is that of the bytes that precede these.
uint32_t crc32(std::span<std::byte const> bytes, uint32_t before = 0);

} // namespace plait
