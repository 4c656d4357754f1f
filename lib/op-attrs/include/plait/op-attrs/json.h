#pragma once

#include <initializer_list>

#include <nlohmann/json_fwd.hpp>

#include "plait/op-attrs/op_attrs.h"

namespace plait {

/// Objects keep the order of their keys, so files read as they were written.
using Json = nlohmann::ordered_json;

/// Parses text. Syntax errors (with line and column), repeated keys and nesting deeper than 64
/// levels are an InvalidArgument.
Json parse_json(std::string_view text);

/// Refuses anything but an object that has all of `required` and nothing beyond `optional`.
void check_keys(Json const &object, std::initializer_list<std::string_view> required,
                std::initializer_list<std::string_view> optional = {});

Json value_to_json(AttrValue const &value);
AttrValue value_from_json(Json const &json);

/// `json` as any type that a record's field can have.
template <class T>
T json_as(Json const &json) {
  return FieldCodec<T>::decode(value_from_json(json));
}

/// `{"name": value, ...}`. An absent optional is null.
Json attributes_to_json(Attributes const &attributes);
Attributes attributes_from_json(Json const &json);

/// `{"op": "linear", "attrs": {...}}`. Reading ignores other keys, so a graph's node will do.
Json op_to_json(OpAttrs const &attrs);
OpAttrs op_from_json(Json const &json);

/// `{"type": name, "attribute": value, ...}`: the form of initializers and optimizers.
Json typed_to_json(std::string_view type, Attributes const &attributes);
std::pair<std::string, Attributes> typed_from_json(Json const &json);

} // namespace plait
