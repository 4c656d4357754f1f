#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <system_error>

namespace plait::emulator {

/// Every float type reads this as NaN, and every signed integer as -1.
inline constexpr int poison_byte = 0xFF;

/// Zeroed addresses that cost memory only once touched, and stay until the program ends.
template <typename T>
T *reserve_pages(size_t count, int protection = PROT_READ | PROT_WRITE) {
  void *const pages = mmap(nullptr, count * sizeof(T), protection,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "CUDA emulator: mmap");
  }
  return static_cast<T *>(pages);
}

inline void protect_pages(void *pages, size_t bytes, int protection) {
  if (mprotect(pages, bytes, protection) != 0) {
    throw std::system_error(errno, std::generic_category(), "CUDA emulator: mprotect");
  }
}

constexpr size_t round_up(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

} // namespace plait::emulator
