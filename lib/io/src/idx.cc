#include "plait/io/idx.h"

#include <optional>

#include "formats.h"
#include "gzip.h"
#include "plait/op-attrs/format.h"

// An IDX file is two zero bytes, a type code, the rank, the sizes as 32-bit numbers, and then the
// elements. Everything is big-endian.

namespace plait {
namespace io {
namespace {

constexpr size_t word = 4;

size_t header_size(int rank) {
  return word * (1 + rank);
}

std::optional<StoredType> type_of(Bytes const &content) {
  std::string_view const text = content.text();
  if (text.size() < word || text[0] != 0 || text[1] != 0) {
    return std::nullopt;
  }
  switch (text[2]) {
    case 0x08: return StoredType::uint8;
    case 0x09: return StoredType::int8;
    case 0x0b: return StoredType::int16;
    case 0x0c: return StoredType::int32;
    case 0x0d: return StoredType::float32;
    case 0x0e: return StoredType::float64;
    default: return std::nullopt;
  }
}

/// The array that the header describes, without its bytes.
StoredArray parse_header(Bytes const &content) {
  std::optional<StoredType> const type = type_of(content);
  if (!type) {
    fail_format(content, "IDX", "it does not start with two zero bytes and a known type code");
  }
  int const rank = std::to_integer<int>(content.span[3]);
  StoredArray array{.dims = Dims::filled(rank, 0), .type = *type, .big_endian = true};
  require(content.size() >= header_size(rank), "the header is truncated");
  for (int dim = 0; dim < rank; ++dim) {
    for (std::byte const digit : content.span.subspan(header_size(dim), word)) {
      array.dims[dim] = (array.dims[dim] * 256) + std::to_integer<int>(digit);
    }
  }
  return array;
}

} // namespace

bool is_idx(Bytes const &content) {
  return type_of(content).has_value();
}

StoredArray parse_idx(Bytes const &content) {
  bool const packed = is_gzip(content);
  StoredArray array = parse_header(packed ? gunzip(content, header_size(max_rank)) : content);
  size_t const start = header_size(array.dims.rank());
  if (packed) {
    // One byte beyond the promised ones shows a surplus without unpacking all of it.
    auto const promised = static_cast<size_t>(byte_count(array.dims, array.type));
    array.bytes = gunzip(content, start + promised + 1).slice(start);
    require(array.bytes.size() <= promised, "shape {} needs {} bytes of data, but there are more",
            array.dims, promised);
  } else {
    array.bytes = content.slice(start);
  }
  check_size(array);
  return array;
}

} // namespace io

Array read_idx(std::filesystem::path const &path) {
  return io::about_file(path, [&] { return io::to_array(io::parse_idx(io::read_file(path))); });
}

} // namespace plait
