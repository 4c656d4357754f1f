#pragma once

#include <algorithm>
#include <cstdint>

namespace plait::cpu {

/// One thread's share of a loop.
struct Range {
  int64_t begin;
  int64_t end;
  int part; ///< Below Threads::count(); no two shares of a loop have the same.

  int64_t size() const { return end - begin; }
};

/// A device's threads. How a loop is cut depends only on its size and their number, never on
/// timing or on how many threads OpenMP grants, so results repeat.
class Threads {
public:
  static constexpr int max_count = 1024;

  explicit Threads(int count) : count_(std::min(count, max_count)) {}

  int count() const { return count_; }

  /// How many shares `split` makes of `items` that each touch about `cost` elements.
  int parts(int64_t items, int64_t cost) const {
    // Below this many elements a share, waking a thread costs more than it saves.
    constexpr int64_t least_share = 16384;
    int64_t const least_items = std::max<int64_t>(least_share / std::max<int64_t>(cost, 1), 1);
    return static_cast<int>(std::clamp<int64_t>(items / least_items, 1, count_));
  }

  /// Calls `body(Range)`, which must not throw, for each share of [0, `items`). Returns how many
  /// shares there were.
  template <class Body>
  int split(int64_t items, int64_t cost, Body const &body) const {
    int const shares = parts(items, cost);
    run(items, shares, &body,
        [](void const *erased, Range range) { (*static_cast<Body const *>(erased))(range); });
    return shares;
  }

  /// `split` for single elements, cut so that shares have no cache line in common.
  template <class Body>
  int split_elements(int64_t elements, Body const &body) const {
    constexpr int64_t unit = 64;
    return split((elements + unit - 1) / unit, unit, [&](Range range) {
      body(Range{range.begin * unit, std::min(range.end * unit, elements), range.part});
    });
  }

private:
  static void run(int64_t items, int shares, void const *body, void (*call)(void const *, Range));

  int count_;
};

} // namespace plait::cpu
