#include "plait/op-attrs/ops/reshape.h"

#include "ops/checks.h"

namespace plait {
namespace {

OpSignature view_signature(TensorShape const &input, Dims const &dims, bool couples_samples) {
  return {.outputs = {{"output", {dims, input.dtype}}}, .couples_samples = couples_samples};
}

} // namespace

OpSignature infer(ReshapeAttrs const &attrs, Operands inputs) {
  TensorShape const &input = inputs[0].shape;
  Dims const asked{attrs.shape};
  Dims dims = asked;
  int64_t const count = element_count(input.dims);
  if (auto const *const free = std::ranges::find(asked, -1); free != asked.end()) {
    require(std::ranges::count(asked, -1) == 1, "shape {} has more than one -1", asked);
    int64_t &size = dims[static_cast<int>(free - asked.begin())];
    size = 1;
    int64_t const known = element_count(dims);
    require(known > 0, "the -1 in shape {} could be any size", asked);
    size = count / known;
  }
  require(element_count(dims) == count, "input {} has {} elements, which do not fit shape {}",
          input, count, asked);
  // Samples stay apart if each is a whole number of the output's rows.
  bool const kept_apart =
      input.rank() == 0 || input.dims[0] <= 1 || (dims.rank() > 0 && dims[0] % input.dims[0] == 0);
  return view_signature(input, dims, !kept_apart);
}

OpSignature infer(FlattenAttrs const &attrs, Operands inputs) {
  TensorShape const &input = inputs[0].shape;
  Dims const from = input.rank() == 0 ? Dims{1} : input.dims;
  int const first =
      in_context("start_dim", [&] { return resolve_dim(attrs.start_dim, from.rank()); });
  int const last = in_context("end_dim", [&] { return resolve_dim(attrs.end_dim, from.rank()); });
  require(first <= last, "start_dim ({}) comes after end_dim ({})", attrs.start_dim, attrs.end_dim);
  Dims dims = from.slice(0, first);
  dims.push_back(element_count(from.slice(first, last + 1)));
  for (int64_t const size : from.slice(last + 1, from.rank())) {
    dims.push_back(size);
  }
  return view_signature(input, dims, false);
}

} // namespace plait
