#include "backend.h"
#include "plait/op-attrs/format.h"

namespace plait {

std::unique_ptr<Kernel> make_custom_kernel(Device const &device, CustomAttrs const &attrs,
                                           KernelSetup &setup) {
  auto const *const kernels = dynamic_cast<CustomKernels const *>(&attrs.definition());
  require<Unsupported>(kernels != nullptr, "it has no kernels: it must derive from CustomKernels");
  std::unique_ptr<Kernel> kernel = kernels->make_kernel(device, attrs.attributes(), setup);
  require<Unsupported>(kernel != nullptr, "it has no kernel for {}", to_string(device.id()));
  return kernel;
}

void use_plain_floats(KernelSetup &setup) {
  for (auto *const operands : {&setup.inputs, &setup.weights, &setup.outputs}) {
    for (OperandSetup &operand : *operands) {
      if (is_floating(operand.shape.dtype)) {
        operand.shape.dtype = DType::float32;
        operand.gradient_dtype.reset();
      }
      if (operand.gradient) {
        operand.gradient = GradientMode::overwrite;
      }
    }
  }
}

} // namespace plait
