#include "support/allocations.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <new>
#include <string_view>

#include <dlfcn.h>
#include <execinfo.h>

namespace {

std::atomic<bool> counting = false;
std::atomic<int> count = 0;

/// Looks at the whole stack, because oneDNN also allocates through the standard library.
bool called_by_onednn() {
  std::array<void *, 64> frames{};
  int const depth = backtrace(frames.data(), frames.size());
  return std::any_of(frames.begin(), frames.begin() + depth, [](void const *frame) {
    Dl_info info{};
    return dladdr(frame, &info) != 0 &&
           std::string_view{info.dli_fname}.find("libdnnl") != std::string_view::npos;
  });
}

void *allocate(size_t bytes, std::align_val_t alignment = std::align_val_t{16}) noexcept {
  if (counting && !called_by_onednn()) {
    ++count;
  }
  void *data = nullptr;
  size_t const aligned_to = std::max(static_cast<size_t>(alignment), sizeof(void *));
  return posix_memalign(&data, aligned_to, std::max<size_t>(bytes, 1)) == 0 ? data : nullptr;
}

void *or_throw(void *data) {
  return data != nullptr ? data : throw std::bad_alloc{};
}

} // namespace

// The array forms call these.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void *operator new(size_t bytes) {
  return or_throw(allocate(bytes));
}
void *operator new(size_t bytes, std::align_val_t alignment) {
  return or_throw(allocate(bytes, alignment));
}
void *operator new(size_t bytes, std::nothrow_t const &) noexcept {
  return allocate(bytes);
}
void *operator new(size_t bytes, std::align_val_t alignment, std::nothrow_t const &) noexcept {
  return allocate(bytes, alignment);
}
void operator delete(void *data) noexcept {
  std::free(data);
}
void operator delete(void *data, size_t) noexcept {
  std::free(data);
}
void operator delete(void *data, std::align_val_t) noexcept {
  std::free(data);
}
void operator delete(void *data, size_t, std::align_val_t) noexcept {
  std::free(data);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int plait::test::count_allocations(std::function<void()> const &body) {
  struct Counting {
    Counting() { counting = true; }
    ~Counting() { counting = false; }
  } const scope;
  count = 0;
  body();
  return count;
}
