#include "kernels/harness/variations.h"

namespace plait::test {
namespace {

std::optional<OpSignature> signature_if_valid(OpAttrs const &attrs,
                                              std::span<TensorShape const> inputs) {
  try {
    return signature_of(attrs, inputs);
  } catch (InvalidArgument const &) {
    return std::nullopt;
  }
}

std::vector<TensorShape> input_shapes(Variation const &variation, Problem const &problem,
                                      Case const &bounds) {
  std::vector<TensorShape> shapes = problem.input_shapes;
  for (size_t i = 0; i < shapes.size(); ++i) {
    shapes[i].dims = bounds.inputs[i].dims;
    if (variation.float32_weights && i > 0 && is_floating(shapes[i].dtype)) {
      DType const narrow = std::exchange(shapes[i].dtype, DType::float32);
      shapes[i].dtype = signature_if_valid(problem.attrs, shapes) ? DType::float32 : narrow;
    }
  }
  return shapes;
}

} // namespace

// Each differs from the first in one thing or a few: all combinations would take hours.
std::span<Variation const> variations() {
  using enum DType;
  using enum GradientMode;
  using enum Order;
  using enum Sizes;
  constexpr std::nullopt_t none = std::nullopt;
  constexpr Mode inference = Mode::inference;
  // clang-format off
  static std::vector<Variation> const all{
      {.name = "plain", .on_every_target = true, .is_essential = true},
      {.name = "threads", .threads = 3},
      {.name = "inference", .mode = inference, .threads = 3, .gradients = {none}},
      {.name = "gradients in inference", .mode = inference, .orders = {channels_last},
       .on_every_target = true},

      {.name = "accumulate", .threads = 3, .gradients = {accumulate}, .on_every_target = true},
      {.name = "accumulate some", .orders = {channels_last}, .gradients = {overwrite, accumulate}},
      {.name = "no gradient", .gradients = {none}},
      {.name = "only the first gradient", .gradients = {overwrite, none, none}},
      {.name = "only the second gradient", .gradients = {none, accumulate, none}},
      {.name = "only the third gradient", .gradients = {none, none, overwrite}},
      {.name = "all but the first gradient", .threads = 3, .orders = {channels_last},
       .gradients = {none, overwrite, overwrite}},

      {.name = "scrambled", .threads = 3, .orders = {scrambled}},
      {.name = "mixed orders", .orders = {channels_last, scrambled, row_major},
       .gradients = {accumulate}},
      {.name = "other mixed orders", .orders = {row_major, channels_last, scrambled}},
      {.name = "misaligned", .threads = 3, .orders = {channels_last}, .misaligned = true,
       .on_every_target = true},

      {.name = "shorter batch", .sizes = shorter_batch, .threads = 3, .orders = {channels_last}},
      {.name = "shorter scrambled batch", .sizes = shorter_batch, .orders = {scrambled, row_major},
       .gradients = {accumulate}},
      {.name = "shorter batch in inference", .dtype = float16, .mode = inference,
       .sizes = shorter_batch, .gradients = {none}},
      {.name = "all sizes shorter", .sizes = all_shorter, .threads = 3},
      {.name = "empty batch", .sizes = empty_batch, .threads = 3},
      {.name = "accumulate an empty batch", .dtype = bfloat16, .sizes = empty_batch,
       .orders = {scrambled}, .gradients = {accumulate}},

      {.name = "bfloat16", .dtype = bfloat16, .threads = 3, .orders = {channels_last},
       .on_every_target = true, .is_essential = true},
      {.name = "accumulate bfloat16", .dtype = bfloat16, .sizes = shorter_batch,
       .gradients = {accumulate}, .misaligned = true, .is_essential = true},
      {.name = "bfloat16, float32 weights", .dtype = bfloat16, .threads = 3,
       .orders = {channels_last}, .float32_weights = true},
      {.name = "bfloat16, float32 gradients", .dtype = bfloat16, .orders = {channels_last},
       .gradients = {overwrite, accumulate}, .float32_gradients = true},
      {.name = "float16", .dtype = float16, .misaligned = true, .on_every_target = true,
       .is_essential = true},
      {.name = "accumulate float16", .dtype = float16, .threads = 3,
       .orders = {scrambled, channels_last}, .gradients = {accumulate}},
      {.name = "float16, float32 weights and gradients", .dtype = float16,
       .gradients = {accumulate, overwrite}, .float32_weights = true, .float32_gradients = true},
  };
  // clang-format on
  return all;
}

std::optional<Case> resized(Case const &of, int dim, int64_t size) {
  if (dim >= of.inputs[0].rank() || dim == of.fixed_dim) {
    return std::nullopt;
  }
  Case changed = of;
  for (TensorShape &shape : changed.inputs) {
    if (dim < shape.rank() && shape.dims[dim] == of.inputs[0].dims[dim]) {
      shape.dims[dim] = size;
    }
  }
  OpSignature const before = signature_of(of.attrs, of.inputs);
  std::optional<OpSignature> const after = signature_if_valid(of.attrs, changed.inputs);
  auto const is_kept = [&](auto list) {
    return std::ranges::equal(before.*list, (*after).*list, {}, &VariableOperand::shape,
                              &VariableOperand::shape);
  };
  bool const suits = after && is_kept(&OpSignature::weights) && is_kept(&OpSignature::buffers);
  return suits ? std::optional{changed} : std::nullopt;
}

std::optional<Case> bounds_for(Sizes sizes, Case const &of) {
  if (sizes == Sizes::fixed) {
    return of;
  }
  if (sizes == Sizes::empty_batch && !resized(of, 0, 0)) {
    return std::nullopt;
  }
  Dims const &dims = of.inputs[0].dims;
  std::optional<Case> bounds = resized(of, 0, dims.rank() > 0 ? 2 * dims[0] + 3 : 0);
  for (int dim = 1; sizes == Sizes::all_shorter && bounds && dim < dims.rank(); ++dim) {
    bounds = resized(*bounds, dim, dims[dim] + dim).value_or(*bounds);
  }
  return bounds;
}

KernelSetup setup_for(Variation const &variation, Problem const &problem, Case const &bounds) {
  KernelSetup setup =
      make_setup(problem.attrs, input_shapes(variation, problem, bounds), variation.mode);
  setup.name = problem.randomness.name;
  for (size_t i = 0; i < setup.inputs.size(); ++i) {
    Dims const &dims = problem.input_shapes[i].dims;
    for (int dim = 0; dim < dims.rank(); ++dim) {
      setup.inputs[i].variable_dims[dim] = bounds.inputs[i].dims[dim] != dims[dim];
    }
  }
  for (OperandSetup &weight : setup.weights) {
    if (variation.float32_weights && is_floating(weight.shape.dtype)) {
      weight.shape.dtype = DType::float32;
    }
  }

  size_t turn = 0;
  for (auto *const operands : {&setup.inputs, &setup.outputs, &setup.weights}) {
    for (OperandSetup &operand : *operands) {
      operand.order =
          order_of(variation.orders[turn++ % variation.orders.size()], operand.shape.rank());
    }
  }
  turn = 0;
  for (auto *const operands : {&setup.inputs, &setup.weights}) {
    for (OperandSetup &operand : *operands) {
      auto const gradient = variation.gradients[turn++ % variation.gradients.size()];
      operand.gradient = is_floating(operand.shape.dtype) ? gradient : std::nullopt;
      if (operand.gradient && variation.float32_gradients) {
        operand.gradient_dtype = DType::float32;
      }
    }
  }
  return setup;
}

} // namespace plait::test
