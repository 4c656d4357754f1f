#include "common/pool_axis.h"

namespace plait {

Pooling::Pooling(MaxPool2dAttrs const &attrs) : is_max(true) {
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i] = {(attrs.kernel_size[i] - 1) * attrs.dilation[i] + 1,
               attrs.stride.value_or(attrs.kernel_size)[i], attrs.padding[i], attrs.dilation[i]};
  }
}

Pooling::Pooling(AvgPool2dAttrs const &attrs) : is_max(false) {
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i] = {attrs.kernel_size[i], attrs.stride.value_or(attrs.kernel_size)[i], attrs.padding[i],
               1, attrs.count_include_pad};
  }
}

int64_t Pooling::span(KernelSetup const &setup) const {
  return axes[1].max_span(setup.inputs[0].shape.dims[3], setup.outputs[0].shape.dims[3]);
}

std::vector<TensorShape> Pooling::saved(KernelSetup const &setup) const {
  if (!is_max || !setup.has_backward()) {
    return {};
  }
  Dims const &out = setup.outputs[0].shape.dims;
  int64_t const places =
      checked_product(axes[0].max_span(setup.inputs[0].shape.dims[2], out[2]), span(setup));
  if (places > 1 << 24) {
    throw Unsupported("backward takes windows of at most 2^24 positions");
  }
  return {{out, places <= 256 ? DType::bfloat16 : DType::float32}};
}

} // namespace plait
