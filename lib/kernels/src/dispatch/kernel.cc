#include "plait/kernels/kernel.h"

#include "dispatch/argument_checks.h"
#include "dispatch/setup.h"
#include "dispatch/staging.h"
#include "dispatch/view_checker.h"
#include "plait/op-attrs/format.h"

namespace plait {
namespace {

template <class Operands>
bool all_empty(Operands const &operands) {
  return std::ranges::all_of(operands,
                             [](auto const &one) { return element_count(one.shape.dims) == 0; });
}

KernelNeeds no_needs(KernelSetup const &setup) {
  return {.backward_reads_input = std::vector<bool>(setup.inputs.size()),
          .backward_reads_output = std::vector<bool>(setup.outputs.size())};
}

/// Null if the outputs are always empty, so that no back end has to allow for that.
std::unique_ptr<Kernel> make_kernel(Device const &device, OpAttrs const &attrs,
                                    KernelSetup const &setup) {
  if (all_empty(setup.outputs)) {
    return nullptr;
  }
  return in_context(name_of(attrs), [&] {
    KernelSetup native = in_preferred_order(attrs, setup);
    std::unique_ptr<Kernel> kernel = device.backend().make_kernel(device, attrs, native);
    return stage(device, std::move(kernel), setup, native);
  });
}

void zero_gradients(Device const &device, Stream stream, std::vector<OperandSetup> const &operands,
                    std::span<TensorView const> gradients) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].gradient == GradientMode::overwrite) {
      fill_tensor(device, stream, gradients[i], 0);
    }
  }
}

} // namespace

Kernel::Kernel(KernelSetup const &setup) : needs(no_needs(setup)) {}
Kernel::~Kernel() = default;

struct PerDeviceState::Impl {
  Impl(Device on, OpAttrs const &attrs, KernelSetup const &setup)
      : device(std::move(on)),
        views(device.id(), attrs, setup),
        kernel(make_kernel(device, attrs, setup)),
        needs(kernel ? kernel->needs : no_needs(setup)),
        label(setup.name.empty() ? std::string{name_of(attrs)}
                                 : fmt::format("{} '{}'", name_of(attrs), setup.name)) {}

  Device device;
  ViewChecker views;
  std::unique_ptr<Kernel> kernel;
  KernelNeeds needs;
  std::string label;
};

PerDeviceState::PerDeviceState(std::unique_ptr<Impl const> impl) : impl_(std::move(impl)) {}
PerDeviceState::PerDeviceState(PerDeviceState &&) noexcept = default;
PerDeviceState &PerDeviceState::operator=(PerDeviceState &&) noexcept = default;
PerDeviceState::~PerDeviceState() = default;

PerDeviceState::Impl const &PerDeviceState::impl() const {
  require(impl_ != nullptr, "this PerDeviceState has been moved from");
  return *impl_;
}

KernelSetup const &PerDeviceState::setup() const {
  return impl().views.setup();
}

KernelNeeds const &PerDeviceState::needs() const {
  return impl().needs;
}

PerDeviceState init_kernel(Device const &device, OpAttrs const &attrs, KernelSetup const &setup) {
  return PerDeviceState{std::make_unique<PerDeviceState::Impl>(device, attrs, setup)};
}

void forward_kernel(CallContext const &context, PerDeviceState const &state,
                    ForwardTensors const &tensors) {
  PerDeviceState::Impl const &impl = state.impl();
  in_context(impl.label, [&] {
    check_context(context, impl.device.id(), impl.needs.forward_workspace);
    impl.views.check(tensors, impl.needs);
    if (!all_empty(tensors.outputs)) {
      impl.kernel->forward(context, tensors);
    }
  });
}

void backward_kernel(CallContext const &context, PerDeviceState const &state,
                     BackwardTensors const &tensors) {
  PerDeviceState::Impl const &impl = state.impl();
  in_context(impl.label, [&] {
    check_context(context, impl.device.id(), impl.needs.backward_workspace);
    impl.views.check(tensors, impl.needs);
    if (all_empty(tensors.forward.outputs)) {
      zero_gradients(impl.device, context.stream, state.setup().inputs, tensors.input_gradients);
      zero_gradients(impl.device, context.stream, state.setup().weights, tensors.weight_gradients);
    } else {
      impl.kernel->backward(context, tensors);
    }
  });
}

} // namespace plait
