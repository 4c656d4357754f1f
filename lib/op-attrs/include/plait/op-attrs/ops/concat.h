#pragma once

#include "plait/op-attrs/record.h"
#include "plait/op-attrs/signature.h"

namespace plait {

struct ConcatAttrs {
  int64_t dim = 0;

  static constexpr std::string_view name = "concat";
  static constexpr OpInfo info{.inputs = "input...",
                               .summary = "Joins tensors of one dtype along dim.",
                               .order = OrderPreference::any,
                               .any_dtype = true};
  static constexpr auto fields() { return std::tuple{field("dim", &ConcatAttrs::dim)}; }
};

struct SplitAttrs {
  std::vector<int64_t> sizes;
  int64_t dim = 0;

  static constexpr std::string_view name = "split";
  static constexpr OpInfo info{
      .summary = "Cuts dim into pieces of the given sizes: the outputs 0, 1, and so on.",
      .order = OrderPreference::any,
      .any_dtype = true};
  static constexpr auto fields() {
    return std::tuple{required_field("sizes", &SplitAttrs::sizes), field("dim", &SplitAttrs::dim)};
  }
};

OpSignature infer(ConcatAttrs const &attrs, Operands inputs);
OpSignature infer(SplitAttrs const &attrs, Operands inputs);

} // namespace plait
