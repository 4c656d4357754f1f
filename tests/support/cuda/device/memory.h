#pragma once

#include <cstddef>
#include <optional>

/// Global and pinned memory. Callers hold the runtime's lock.
namespace plait::emulator {

/// Poisoned and uninitialised. Null if the device has no room.
void *allocate_on_device(int device, size_t bytes);
void free_on_device(void *data);
size_t bytes_in_use(int device);

void *allocate_pinned(size_t bytes);
void free_pinned(void *data);

enum class Space { PAGEABLE, PINNED, DEVICE };

struct Location {
  Space space = Space::PAGEABLE;
  int device = -1;
  /// From the address to the end of its allocation: zero in device memory that none holds.
  size_t bytes_left = 0;
  bool starts_allocation = false;
};

Location locate(void const *address);

/// Device memory can be touched only while one of these exists.
class DeviceMemoryAccess {
public:
  DeviceMemoryAccess();
  DeviceMemoryAccess(DeviceMemoryAccess const &) = delete;
  DeviceMemoryAccess &operator=(DeviceMemoryAccess const &) = delete;
  ~DeviceMemoryAccess();
};

/// Does nothing to host memory.
void mark_initialised(void const *data, size_t bytes);

/// Bytes that move within device memory stay uninitialised if they were.
void copy_bytes(void *to, void const *from, size_t bytes);

} // namespace plait::emulator
