// The functions that `-fsanitize=thread,alignment` makes compiled code call. The sanitizers' own
// libraries are not linked: these feed the emulator's access checks instead.

#include "support/cuda/device/access_checks.h"
#include "support/cuda/prelude/entry_points.h"

#include <cstdio>
#include <cstdlib>

#ifndef __SANITIZE_ADDRESS__

using plait::emulator::Access;
using plait::emulator::check_access;

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses, misc-use-internal-linkage)
// NOLINTBEGIN(readability-non-const-parameter)

// GCC calls these only for addresses that it takes to be aligned.
#define PLAIT_ACCESS_HOOKS(bytes, alignment)                                                       \
  void __tsan_read##bytes(void *address) {                                                         \
    check_access(__builtin_assume_aligned(address, alignment), bytes, Access::READ);               \
  }                                                                                                \
  void __tsan_write##bytes(void *address) {                                                        \
    check_access(__builtin_assume_aligned(address, alignment), bytes, Access::WRITE);              \
  }

// Only host code has C++ atomics, in the standard library's guards and counts.
#define PLAIT_ATOMIC_HOOKS(bits)                                                                   \
  uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t const *address, int) {                  \
    return __atomic_load_n(address, __ATOMIC_SEQ_CST);                                             \
  }                                                                                                \
  void __tsan_atomic##bits##_store(uint##bits##_t *address, uint##bits##_t value, int) {           \
    __atomic_store_n(address, value, __ATOMIC_SEQ_CST);                                            \
  }                                                                                                \
  uint##bits##_t __tsan_atomic##bits##_fetch_add(uint##bits##_t *address, uint##bits##_t value,    \
                                                 int) {                                            \
    return __atomic_fetch_add(address, value, __ATOMIC_SEQ_CST);                                   \
  }

extern "C" {

PLAIT_ACCESS_HOOKS(1, 1)
PLAIT_ACCESS_HOOKS(2, 2)
PLAIT_ACCESS_HOOKS(4, 4)
PLAIT_ACCESS_HOOKS(8, 8)
PLAIT_ACCESS_HOOKS(16, 8)

PLAIT_ATOMIC_HOOKS(8)
PLAIT_ATOMIC_HOOKS(32)
PLAIT_ATOMIC_HOOKS(64)

void __tsan_read_range(void *address, size_t bytes) {
  check_access(address, bytes, Access::READ);
}

void __tsan_write_range(void *address, size_t bytes) {
  check_access(address, bytes, Access::WRITE);
}

void __tsan_init() {}
void __tsan_vptr_update(void *, void *) {}

/// The start of what UBSan describes a check with.
struct CheckedSource {
  char const *file;
  uint32_t line;
};

/// A GPU faults on an access that is not aligned as its type says.
void __ubsan_handle_type_mismatch_v1(CheckedSource const *source, void *address) {
  if (plait::emulator::in_kernel) {
    plait::emulator::fault("misaligned address %p at %s:%u", address, source->file, source->line);
  }
  std::fprintf(stderr, "misaligned address %p at %s:%u\n", address, source->file, source->line);
  std::abort();
}

} // extern "C"

// NOLINTEND(readability-non-const-parameter)
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses, misc-use-internal-linkage)

#endif
