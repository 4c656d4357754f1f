#pragma once

#include "plait/kernels/allocator.h"
#include "plait/kernels/call_context.h"
#include "plait/op-attrs/shape.h"

namespace plait {

constexpr size_t aligned_size(size_t bytes) {
  return (bytes + buffer_alignment - 1) / buffer_alignment * buffer_alignment;
}

/// An array in the workspace: reserved when a kernel is made, found again in each call.
template <class T = std::byte>
class Scratch {
public:
  Scratch() = default;

  /// Grows `workspace`, a size in a kernel's needs, by `count` elements.
  Scratch(size_t &workspace, int64_t count) : offset_(workspace), count_(count) {
    workspace += aligned_size(static_cast<size_t>(checked_product(count, sizeof(T))));
  }

  T *in(CallContext const &context) const {
    return reinterpret_cast<T *>(context.workspace.data() + offset_);
  }

  std::span<T> all_in(CallContext const &context) const {
    return {in(context), static_cast<size_t>(count_)};
  }

private:
  size_t offset_ = 0;
  int64_t count_ = 0;
};

} // namespace plait
