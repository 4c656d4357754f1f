#pragma once

#include <cmath>

#include "plait/op-attrs/ops/attention.h"

namespace plait {

struct AttentionSizes {
  AttentionSizes(AttentionAttrs const &attrs, Dims const &query, Dims const &value)
      : batch(query[0]),
        queries(query[1]),
        keys(value[1]),
        heads(attrs.num_heads),
        kv_heads(attrs.num_kv_heads.value_or(heads)),
        size(query[2] / heads),
        value_size(value[2] / kv_heads),
        scale(static_cast<float>(attrs.scale.value_or(1 / std::sqrt(static_cast<double>(size))))) {}

  int64_t batch, queries, keys, heads, kv_heads, size, value_size;
  float scale;
};

} // namespace plait
