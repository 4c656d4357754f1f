#include "program/arena.h"

#include <algorithm>
#include <map>
#include <set>

#include "plait/kernels/allocator.h"
#include "plait/op-attrs/shape.h"

namespace plait {
namespace {

/// A best-fit allocator over offsets, which grows at its end when nothing fits.
class FreeList {
public:
  int64_t size() const { return size_; }

  int64_t take(int64_t bytes) {
    auto const fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      auto const [room, offset] = *fit;
      remove(offset);
      insert(offset + bytes, room - bytes);
      return offset;
    }
    int64_t offset = size_;
    if (!by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == size_) {
      offset = by_offset_.rbegin()->first;
      remove(offset);
    }
    size_ = checked_sum(offset, bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (by_offset_.contains(offset + bytes)) {
      bytes += remove(offset + bytes);
    }
    if (auto const after = by_offset_.lower_bound(offset); after != by_offset_.begin()) {
      if (auto const [start, size] = *std::prev(after); start + size == offset) {
        offset = start;
        bytes += remove(offset);
      }
    }
    insert(offset, bytes);
  }

private:
  void insert(int64_t offset, int64_t bytes) {
    if (bytes > 0) {
      by_offset_[offset] = bytes;
      by_size_.emplace(bytes, offset);
    }
  }

  int64_t remove(int64_t offset) {
    int64_t const bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t size_ = 0;
};

} // namespace

ArenaPlan plan_arena(std::span<Lifetime const> blocks) {
  constexpr auto alignment = static_cast<int64_t>(buffer_alignment);
  struct Event {
    size_t step;
    bool is_release;
    size_t order;
    size_t block;

    auto operator<=>(Event const &) const = default;
  };
  std::vector<Event> events;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].bytes > 0) {
      // What lives longest goes first and lowest, so that it does not cut the free space in two.
      events.push_back({blocks[i].first, false, SIZE_MAX - blocks[i].last, i});
      events.push_back({blocks[i].last, true, 0, i});
    }
  }
  std::ranges::sort(events);

  ArenaPlan plan{.offsets = std::vector<int64_t>(blocks.size())};
  FreeList free;
  for (Event const &event : events) {
    int64_t const bytes = (blocks[event.block].bytes + alignment - 1) / alignment * alignment;
    if (event.is_release) {
      free.give_back(plan.offsets[event.block], bytes);
    } else {
      plan.offsets[event.block] = free.take(bytes);
    }
  }
  plan.bytes = free.size();
  return plan;
}

} // namespace plait
