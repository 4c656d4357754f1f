#include "plait/op-attrs/record.h"

#include "plait/op-attrs/format.h"

namespace plait::detail {

void check_attribute_names(Attributes const &attributes, std::span<FieldSchema const> schema) {
  std::vector<std::string_view> known;
  known.reserve(schema.size());
  for (FieldSchema const &field : schema) {
    known.push_back(field.name);
  }
  for (Attribute const &attribute : attributes) {
    if (std::ranges::find(known, attribute.name) == known.end()) {
      throw InvalidArgument(unknown_name_message("attribute", attribute.name, known));
    }
  }
  for (FieldSchema const &field : schema) {
    auto const count = std::ranges::count(attributes, field.name, &Attribute::name);
    require(count <= 1, "attribute '{}' is given twice", field.name);
    require(count == 1 || !field.required, "attribute '{}' is required", field.name);
  }
}

void read_attribute(Attributes const &attributes, std::string_view name,
                    std::function<void(AttrValue const &)> const &read) {
  auto const found = std::ranges::find(attributes, name, &Attribute::name);
  if (found != attributes.end()) {
    in_context(fmt::format("attribute '{}'", name), [&] { read(found->value); });
  }
}

} // namespace plait::detail
