#include "plait/op-attrs/ops/pool2d.h"

#include "ops/checks.h"

namespace plait {
namespace {

OpSignature sliding_signature(Window2d const &window, Operand const &input) {
  Dims const dims = slide(window, input);
  for (int axis = 0; axis < 2; ++axis) {
    require(window.padding[axis] <= window.kernel_size[axis] / 2,
            "padding ({}) must be at most half of kernel_size ({})", window.padding[axis],
            window.kernel_size[axis]);
  }
  return {.outputs = {{"output", {dims, input.shape.dtype}}},
          .flops = elements(dims) * elements(Dims{window.kernel_size})};
}

} // namespace

OpSignature infer(MaxPool2dAttrs const &attrs, Operands inputs) {
  return sliding_signature({attrs.kernel_size, attrs.stride.value_or(attrs.kernel_size),
                            attrs.padding, attrs.dilation, attrs.ceil_mode},
                           inputs[0]);
}

OpSignature infer(AvgPool2dAttrs const &attrs, Operands inputs) {
  return sliding_signature({.kernel_size = attrs.kernel_size,
                            .stride = attrs.stride.value_or(attrs.kernel_size),
                            .padding = attrs.padding,
                            .ceil_mode = attrs.ceil_mode},
                           inputs[0]);
}

OpSignature infer(AdaptivePool2dAttrs const &attrs, Operands inputs) {
  require_images(inputs[0]);
  TensorShape output = inputs[0].shape;
  for (int axis = 0; axis < 2; ++axis) {
    require_at_least("output_size", attrs.output_size[axis], 1);
    // Window bounds are fractions of this product.
    checked_product(output.dims[2 + axis] + 1, attrs.output_size[axis]);
    output.dims[2 + axis] = attrs.output_size[axis];
  }
  return {.outputs = {{"output", output}},
          .flops = std::max(elements(inputs[0].shape.dims), elements(output.dims))};
}

} // namespace plait
