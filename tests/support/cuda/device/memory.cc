#include "support/cuda/device/memory.h"

#include "support/cuda/device/asan.h"
#include "support/cuda/device/limits.h"
#include "support/cuda/device/pages.h"
#include "support/cuda/device/shadow.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

namespace plait::emulator {

namespace {

/// All that cudaMalloc promises, and also the least gap between allocations.
constexpr size_t alignment = 256;
constexpr size_t huge_page = size_t{2} << 20;
constexpr size_t arena_bytes = device_count * device_bytes;

/// Freed memory waits behind this much more before it is reused, so that stale pointers show.
constexpr size_t quarantine_bytes = size_t{2} << 20;

struct Allocation {
  size_t bytes;
  int device = -1;
  bool freed = false;
};

using Allocations = std::map<char const *, Allocation>;

/// All devices' memory is one compact range of huge pages, which one system call locks or
/// unlocks in microseconds.
struct Memory {
  Memory() {
    char *const pages = reserve_pages<char>(arena_bytes + huge_page, PROT_NONE);
    arena = pages + (-reinterpret_cast<uintptr_t>(pages) % huge_page);
    if (!with_asan) {
      global_shadow = {reinterpret_cast<uintptr_t>(arena), arena_bytes,
                       reserve_pages<uint8_t>(arena_bytes),
                       reserve_pages<WordHistory>(arena_bytes / word_bytes)};
    }
  }

  bool holds(void const *address) const { return offset(address) < arena_bytes; }

  size_t offset(void const *address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(arena);
  }

  /// The first gap with room for `bytes` and a margin on both sides.
  std::optional<size_t> find_room(size_t bytes) const {
    size_t start = alignment;
    for (auto const &[data, allocation] : on_device) {
      if (start + bytes + alignment <= offset(data)) {
        break;
      }
      start = round_up(offset(data) + allocation.bytes, alignment) + alignment;
    }
    return start + bytes + alignment <= arena_bytes ? std::optional(start) : std::nullopt;
  }

  void set_states(void const *data, size_t bytes, int state) const {
    if (!with_asan) {
      std::memset(global_shadow.states + offset(data), state, bytes);
    }
  }

  char *arena;
  size_t reached_bytes = 0;
  Allocations on_device;
  Allocations pinned;
  /// New allocations wait for their poison until the arena is next unlocked.
  std::vector<char *> unpoisoned;
  std::array<size_t, device_count> in_use{};
  std::deque<char const *> quarantine;
  size_t quarantined_bytes = 0;
};

/// Never destroyed, because static objects free their buffers as the program ends.
Memory &memory() {
  static auto *const instance = new Memory;
  return *instance;
}

std::optional<Location> find(Allocations const &allocations, Space space, void const *address) {
  auto const *const byte = static_cast<char const *>(address);
  auto const after = allocations.upper_bound(byte);
  if (after == allocations.begin()) {
    return std::nullopt;
  }
  auto const &[data, allocation] = *std::prev(after);
  if (allocation.freed || byte >= data + allocation.bytes) {
    return std::nullopt;
  }
  return Location{space, allocation.device, static_cast<size_t>(data + allocation.bytes - byte),
                  byte == data};
}

} // namespace

void *allocate_on_device(int device, size_t bytes) {
  Memory &m = memory();
  auto const start = bytes <= device_bytes - m.in_use[device] ? m.find_room(bytes) : std::nullopt;
  if (!start) {
    return nullptr;
  }
  size_t const reached = round_up(*start + bytes + alignment, huge_page);
  if (reached > m.reached_bytes) {
    // Advising no further also keeps this a mapping of its own, which mprotect need not split.
    madvise(m.arena, reached, MADV_HUGEPAGE);
    set_addressable(m.arena + m.reached_bytes, reached - m.reached_bytes, false);
    m.reached_bytes = reached;
  }
  char *const data = m.arena + *start;
  m.on_device[data] = {bytes, device};
  m.in_use[device] += bytes;
  m.set_states(data, bytes, usable_on(device) | uninitialised);
  set_addressable(data, bytes, true);
  m.unpoisoned.push_back(data);
  return data;
}

void free_on_device(void *data) {
  Memory &m = memory();
  Allocation &allocation = m.on_device.at(static_cast<char *>(data));
  allocation.freed = true;
  std::erase(m.unpoisoned, data);
  m.in_use[allocation.device] -= allocation.bytes;
  m.set_states(data, allocation.bytes, 0);
  set_addressable(data, allocation.bytes, false);

  // Counting each as a few pages at least keeps the list that `find_room` walks short.
  auto const weight = [&](char const *freed) {
    return std::max(m.on_device.at(freed).bytes, quarantine_bytes / 64);
  };
  m.quarantine.push_back(static_cast<char *>(data));
  m.quarantined_bytes += weight(m.quarantine.back());
  while (m.quarantined_bytes - weight(m.quarantine.front()) >= quarantine_bytes) {
    m.quarantined_bytes -= weight(m.quarantine.front());
    m.on_device.erase(m.quarantine.front());
    m.quarantine.pop_front();
  }
}

size_t bytes_in_use(int device) {
  return memory().in_use[device];
}

void *allocate_pinned(size_t bytes) {
  void *data = nullptr;
  if (bytes > device_bytes || posix_memalign(&data, alignment, bytes) != 0) {
    return nullptr;
  }
  memory().pinned[static_cast<char *>(data)] = {bytes};
  return std::memset(data, poison_byte, bytes);
}

void free_pinned(void *data) {
  memory().pinned.erase(static_cast<char *>(data));
  std::free(data);
}

Location locate(void const *address) {
  Memory const &m = memory();
  if (m.holds(address)) {
    return find(m.on_device, Space::DEVICE, address).value_or(Location{Space::DEVICE});
  }
  return find(m.pinned, Space::PINNED, address).value_or(Location{.bytes_left = SIZE_MAX});
}

DeviceMemoryAccess::DeviceMemoryAccess() {
  Memory &m = memory();
  protect_pages(m.arena, m.reached_bytes, PROT_READ | PROT_WRITE);
  for (char *const data : m.unpoisoned) {
    std::memset(data, poison_byte, m.on_device.at(data).bytes);
  }
  m.unpoisoned.clear();
}

DeviceMemoryAccess::~DeviceMemoryAccess() {
  protect_pages(memory().arena, memory().reached_bytes, PROT_NONE);
}

void mark_initialised(void const *data, size_t bytes) {
  if (memory().holds(data)) {
    memory().set_states(data, bytes, usable_on(locate(data).device));
  }
}

void copy_bytes(void *to, void const *from, size_t bytes) {
  std::memmove(to, from, bytes);
  Memory const &m = memory();
  if (with_asan || !m.holds(to) || !m.holds(from)) {
    mark_initialised(to, bytes);
    return;
  }
  uint8_t const usable = usable_on(locate(to).device);
  uint8_t const *const source = global_shadow.states + m.offset(from);
  std::transform(source, source + bytes, global_shadow.states + m.offset(to),
                 [&](uint8_t state) { return usable | (state & uninitialised); });
}

} // namespace plait::emulator
