#pragma once

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "plait/io/array.h"
#include "support/errors.h"
#include "support/temp_folder.h"

// Files spelled out byte by byte, with none of the library's help.

namespace plait::test {

namespace fs = std::filesystem;

inline fs::path put(fs::path const &path, std::string_view content) {
  fs::create_directories(path.parent_path());
  fs::remove(path); // An array may still map the old content.
  std::ofstream{path, std::ios::binary} << content;
  return path;
}

inline std::string content_of(fs::path const &path) {
  std::ostringstream content;
  content << std::ifstream{path, std::ios::binary}.rdbuf();
  return content.str();
}

/// Little-endian bytes.
template <class T>
std::string little(std::vector<T> const &values) {
  std::string bytes;
  for (T const &value : values) {
    bytes.append(reinterpret_cast<char const *>(&value), sizeof(T));
  }
  return bytes;
}

/// Big-endian bytes.
template <class T>
std::string big(std::vector<T> values) {
  std::ranges::reverse(values);
  std::string bytes = little(values);
  std::ranges::reverse(bytes);
  return bytes;
}

template <class T>
std::vector<T> values_of(Array const &array) {
  std::vector<T> values(array.bytes.size() / sizeof(T));
  std::ranges::copy(array.bytes, reinterpret_cast<std::byte *>(values.data()));
  return values;
}

template <class T>
void check_array(Array const &array, std::string const &shape, std::vector<T> const &values) {
  CHECK(to_string(array.shape) == shape);
  CHECK(values_of<T>(array) == values);
  CHECK(reinterpret_cast<uintptr_t>(array.bytes.data()) % sizeof(T) == 0);
}

/// Changes a file's end in place, which shows through whatever maps it.
inline void overwrite_end(fs::path const &path, std::string const &bytes) {
  std::fstream file{path, std::ios::binary | std::ios::in | std::ios::out};
  file.seekp(-std::ssize(bytes), std::ios::end);
  file << bytes;
}

inline std::string idx(uint8_t type, std::vector<uint32_t> const &dims, std::string const &data) {
  return little<uint8_t>({0, 0, type, static_cast<uint8_t>(dims.size())}) + big(dims) + data;
}

/// A gzip stream of one block without compression; `data` must be below 64 KiB.
inline std::string gzip(std::string const &data) {
  uint32_t crc = ~0U;
  for (char const letter : data) {
    crc ^= static_cast<uint8_t>(letter);
    for (int bit = 0; bit < 8; ++bit) {
      crc = (crc >> 1U) ^ ((crc & 1U) * 0xedb88320U);
    }
  }
  auto const size = static_cast<uint16_t>(data.size());
  return little<uint8_t>({0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3, 1}) +
         little<uint16_t>({size, static_cast<uint16_t>(~size)}) + data +
         little<uint32_t>({~crc, size});
}

inline std::string npy_with_header(std::string header, std::string const &data,
                                   uint8_t version = 1) {
  size_t const length_size = version == 1 ? 2 : 4;
  header.append(63 - ((8 + length_size + header.size()) % 64), ' ') += '\n';
  return "\x93NUMPY" + little<uint8_t>({version, 0}) +
         little<uint64_t>({header.size()}).substr(0, length_size) + header + data;
}

inline std::string npy(std::string const &descr, std::string const &shape, std::string const &data,
                       uint8_t version = 1) {
  return npy_with_header("{'descr': '" + descr + "', 'fortran_order': False, 'shape': " + shape +
                             ", }",
                         data, version);
}

inline std::string safetensors(std::string const &header, std::string const &data) {
  return little<uint64_t>({header.size()}) + header + data;
}

/// One tensor's part of a safetensors header.
inline std::string entry(std::string const &name, std::string const &dtype,
                         std::string const &shape, std::string const &offsets) {
  return '"' + name + R"(":{"data_offsets":[)" + offsets + R"(],"dtype":")" + dtype +
         R"(","shape":[)" + shape + "]}";
}

} // namespace plait::test
