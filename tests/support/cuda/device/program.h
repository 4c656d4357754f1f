#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

/// What the emulator reads out of the running program's own file.
namespace plait::emulator {

struct ThreadLocal {
  size_t offset;
  size_t bytes;
  bool shared; ///< Declared `__shared__`.
};

/// The program's thread-local variables, in the order of their offsets.
std::vector<ThreadLocal> const &thread_locals();

/// What those offsets count from in the calling thread.
char *thread_local_base();

/// Whether an address is among the program's constants, which nvcc would copy to the device.
bool is_constant(uintptr_t address);

/// The first argument of a kernel's `__launch_bounds__`.
std::optional<unsigned> launch_bound(void const *kernel);

std::string function_name(void const *function);

/// What `addr2line` takes for an address in the code.
uintptr_t file_address(void const *code);

} // namespace plait::emulator
