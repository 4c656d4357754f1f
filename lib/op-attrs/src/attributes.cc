#include "plait/op-attrs/attributes.h"

#include <functional>

#include <fmt/ranges.h>

#include "plait/op-attrs/format.h"
#include "plait/op-attrs/overloaded.h"

namespace plait {

std::string to_string(AttrValue const &value) {
  return std::visit(Overloaded{[](std::monostate) { return std::string{"null"}; },
                               [](std::vector<int64_t> const &list) {
                                 return fmt::format("[{}]", fmt::join(list, ", "));
                               },
                               [](auto const &scalar) { return fmt::format("{}", scalar); }},
                    value);
}

std::string to_string(std::string_view name, Attributes const &attributes) {
  std::vector<std::string> parts;
  parts.reserve(attributes.size());
  for (Attribute const &attribute : attributes) {
    parts.push_back(fmt::format("{}={}", attribute.name, to_string(attribute.value)));
  }
  return parts.empty() ? std::string{name} : fmt::format("{}({})", name, fmt::join(parts, ", "));
}

size_t hash_of(std::string_view name, Attributes const &attributes) {
  size_t hash = std::hash<std::string_view>{}(name);
  auto const mix = [&]<class T>(T const &value) {
    hash = (hash ^ std::hash<T>{}(value)) * 0x9e3779b97f4a7c15ULL;
    hash ^= hash >> 29U;
  };
  auto const mix_list = [&](std::vector<int64_t> const &list) {
    for (int64_t const element : list) {
      mix(element);
    }
  };
  for (Attribute const &attribute : attributes) {
    mix(attribute.value.index());
    std::visit(Overloaded{mix_list, mix}, attribute.value);
  }
  return hash;
}

} // namespace plait
