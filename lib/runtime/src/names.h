#pragma once

#include <algorithm>
#include <vector>

#include "plait/op-attrs/error.h"

// Looking things up by name. `what` is how the error, which suggests the nearest, speaks of them.

namespace plait {

template <class Map>
auto &value_named(std::string_view what, std::string_view name, Map &map) {
  auto const found = map.find(name);
  if (found == map.end()) {
    std::vector<std::string_view> known;
    known.reserve(map.size());
    for (auto const &entry : map) {
      known.emplace_back(entry.first);
    }
    throw InvalidArgument(unknown_name_message(what, name, known));
  }
  return found->second;
}

/// The position of the item whose member `name` is `name`.
template <class Items>
size_t index_named(std::string_view what, std::string_view name, Items const &items) {
  for (size_t i = 0; i < items.size(); ++i) {
    if (items[i].name == name) {
      return i;
    }
  }
  std::vector<std::string_view> known;
  known.reserve(items.size());
  for (auto const &item : items) {
    known.emplace_back(item.name);
  }
  throw InvalidArgument(unknown_name_message(what, name, known));
}

} // namespace plait
