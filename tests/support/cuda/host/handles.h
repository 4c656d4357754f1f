#pragma once

#include "support/cuda/host/call.h"

#include <cstdint>
#include <map>
#include <memory>

namespace plait::emulator {

/// The live objects of one kind. A handle is a number that is never used again, so a stale one is
/// always refused.
template <typename Handle, typename Object>
class Handles {
public:
  static Handle add(std::shared_ptr<Object> object) {
    // Above the handles that CUDA gives a meaning.
    static uintptr_t last = 0x1000;
    auto const handle = reinterpret_cast<Handle>(last += 16); // NOLINT(performance-no-int-to-ptr)
    live()[handle] = std::move(object);
    return handle;
  }

  static std::shared_ptr<Object> const &get(Handle handle) {
    auto const found = live().find(handle);
    refuse_unless(found != live().end(), cudaErrorInvalidResourceHandle);
    return found->second;
  }

  static void remove(Handle handle) {
    refuse_unless(live().erase(handle) == 1, cudaErrorInvalidResourceHandle);
  }

private:
  static auto &live() {
    static auto *const objects = new std::map<Handle, std::shared_ptr<Object>>;
    return *objects;
  }
};

} // namespace plait::emulator
