#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

namespace plait {

/// The last few values that were asked for, so that work done for one size of input is not
/// repeated while that size stays in use. Any thread may ask; a hit allocates nothing.
template <class T>
class Recent {
public:
  /// The value for which `matches` holds, or else the one that `make` returns.
  template <class Matches, class Make>
  std::shared_ptr<T const> find(Matches const &matches, Make const &make) const {
    constexpr size_t capacity = 16;
    std::scoped_lock const lock{mutex_};
    auto found = std::ranges::find_if(values_, [&](auto const &value) { return matches(*value); });
    if (found == values_.end()) {
      auto made = std::make_shared<T const>(make());
      values_.resize(std::min(values_.size() + 1, capacity));
      found = values_.end() - 1;
      *found = std::move(made);
    }
    std::rotate(values_.begin(), found, found + 1);
    return values_.front();
  }

private:
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<T const>> values_; // Most recently used first.
};

} // namespace plait
