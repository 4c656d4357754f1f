#include "plait/kernels/update.h"

#include "backend.h"
#include "dispatch/argument_checks.h"
#include "plait/op-attrs/format.h"

namespace plait {
namespace {

void check_floating(std::string_view what, ConstTensorView const &view, DeviceId device) {
  require(is_floating(view.dtype()), "{} must have a floating dtype, got {}", what, view.dtype());
  check_memory(what, view, device);
}

} // namespace

void update_kernel(Device const &device, CallContext const &context,
                   OptimizerAttrs const &optimizer, std::span<UpdateTensors const> weights) {
  check_optimizer(optimizer);
  in_context(name_of(optimizer), [&] {
    check_context(context, device.id(), 0);
    std::span<std::string_view const> const states = state_names(optimizer);
    for (UpdateTensors const &tensors : weights) {
      auto const check = [&](std::string_view what, ConstTensorView const &view, DType dtype) {
        check_floating(what, view, device.id());
        check_format(what, view, {tensors.weight.dims(), dtype}, tensors.weight.order);
      };
      check("the weight", tensors.weight, tensors.weight.dtype());
      check("the gradient", tensors.gradient, tensors.gradient.dtype());
      for (size_t i = 0; i < states.size(); ++i) {
        check(states[i], tensors.state[i], DType::float32);
      }
      if (tensors.copy) {
        check("the copy", *tensors.copy, tensors.copy->dtype());
      }
    }
  });
  device.backend().update(context, optimizer, weights);
}

void clip_kernel(Device const &device, CallContext const &context,
                 std::span<ConstTensorView const> gradients, double max_norm) {
  require(max_norm > 0, "the norm to clip to must be above 0, got {}", max_norm);
  check_context(context, device.id(), clip_workspace(device));
  for (ConstTensorView const &gradient : gradients) {
    check_floating("a gradient to clip", gradient, device.id());
  }
  device.backend().clip(context, gradients, max_norm);
}

size_t clip_workspace(Device const &device) {
  return device.backend().clip_workspace();
}

void check_finite_kernel(Device const &device, CallContext const &context, ConstTensorView tensor,
                         uint64_t source) {
  check_context(context, device.id(), 0);
  check_floating("the tensor to check", tensor, device.id());
  device.backend().check_finite(context, tensor, source);
}

} // namespace plait
