#pragma once

#include <bit>
#include <map>
#include <string>

#include "plait/io/array.h"
#include "read_file.h"

namespace plait::io {

static_assert(std::endian::native == std::endian::little);

/// The element types that files hold. The first ones are `DType`'s, in its order.
enum class StoredType : uint8_t {
  float32,
  float16,
  bfloat16,
  int32,
  int64,
  uint8,
  boolean,
  float64,
  int8,
  int16,
  uint16,
  uint32,
  uint64,
};

constexpr StoredType stored_type(DType dtype) {
  return static_cast<StoredType>(dtype);
}

static_assert(stored_type(DType::boolean) == StoredType::boolean &&
                  names_of(DType{}).size() == static_cast<size_t>(StoredType::float64),
              "StoredType must start with every DType");

/// The dtype that stands for `type`: itself if Plait has it, or else the nearest.
DType nearest_dtype(StoredType type);

int64_t byte_count(Dims const &dims, StoredType type);

/// Row-major elements as a file holds them: of any type, byte order and alignment.
struct StoredArray {
  Dims dims;
  StoredType type = StoredType::uint8;
  bool big_endian = false;
  Bytes bytes;
};

using StoredArrays = std::map<std::string, StoredArray, std::less<>>;

/// Refuses an array whose bytes are more or fewer than its dimensions call for.
void check_size(StoredArray const &array);

StoredArray as_stored(Array const &array);

/// Shares the bytes if they can be used as they are, and converts them otherwise.
Array to_array(StoredArray const &array);

/// Writes `count` elements, from element `first` on, to `out` as `dtype`. Floating types round;
/// the others refuse a value that they cannot hold exactly.
void convert(StoredArray const &array, int64_t first, int64_t count, DType dtype, std::byte *out);

} // namespace plait::io
