#pragma once

#include <algorithm>
#include <deque>
#include <vector>

namespace plait::communicate {

/// Numbered objects that are reused as they were left, and never move. The lowest free one is
/// taken, so a loop that repeats its calls gets the same ones, with their buffers already grown.
template <class T>
class Slots {
public:
  /// The arguments make a new object if none is free.
  template <class... Args>
  size_t take(Args const &...args) {
    auto const slot = static_cast<size_t>(std::ranges::find(taken_, false) - taken_.begin());
    if (slot == objects_.size()) {
      taken_.resize(slot + 1);
      objects_.emplace_back(args...);
    }
    taken_[slot] = true;
    return slot;
  }

  void give_back(size_t slot) { taken_[slot] = false; }
  T &operator[](size_t slot) { return objects_[slot]; }

private:
  std::deque<T> objects_;
  std::vector<bool> taken_;
};

} // namespace plait::communicate
