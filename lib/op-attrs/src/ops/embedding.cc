#include "plait/op-attrs/ops/embedding.h"

#include "ops/checks.h"

namespace plait {

std::optional<int64_t> padding_row(EmbeddingAttrs const &attrs) {
  if (!attrs.padding_idx) {
    return std::nullopt;
  }
  int64_t const index = *attrs.padding_idx;
  require(index >= -attrs.num_embeddings && index < attrs.num_embeddings,
          "padding_idx {} is out of range for {} embeddings", index, attrs.num_embeddings);
  return index < 0 ? index + attrs.num_embeddings : index;
}

OpSignature infer(EmbeddingAttrs const &attrs, Operands inputs) {
  Operand const &ids = inputs[0];
  require_index(ids);
  require_min_rank(ids, attrs.aggregate ? 1 : 0);
  require_at_least("num_embeddings", attrs.num_embeddings, 0);
  require_at_least("embedding_dim", attrs.embedding_dim, 0);
  require(is_floating(attrs.dtype), "dtype must be floating, got {}", attrs.dtype);

  Dims dims = ids.shape.dims.slice(0, ids.shape.rank() - (attrs.aggregate ? 1 : 0));
  dims.push_back(attrs.embedding_dim);
  double const read = elements(ids.shape.dims) * static_cast<double>(attrs.embedding_dim);
  return {.weights = {{"weight",
                       {{attrs.num_embeddings, attrs.embedding_dim}, attrs.dtype},
                       NormalInitializer{.zero_row = padding_row(attrs)}}},
          .outputs = {{"output", {dims, attrs.dtype}}},
          .flops = attrs.aggregate ? read : 0,
          .bytes = static_cast<double>(byte_count(ids.shape)) +
                   (read + elements(dims)) * static_cast<double>(size_of(attrs.dtype)),
          .couples_samples = attrs.aggregate && ids.shape.rank() == 1,
          .index_limit = attrs.num_embeddings};
}

} // namespace plait
