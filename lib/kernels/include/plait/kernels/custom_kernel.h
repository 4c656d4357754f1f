#pragma once

#include "plait/kernels/kernel.h"

namespace plait {

/// One operator on one device; Plait's own kernels are written this way too. Its views have been
/// checked, have the formats it asked for, and hold at least one output element. It takes sizes
/// from the views, since they may be shorter than the setup's.
class Kernel {
public:
  explicit Kernel(KernelSetup const &setup);
  Kernel(Kernel const &) = delete;
  Kernel &operator=(Kernel const &) = delete;
  virtual ~Kernel();

  virtual void forward(CallContext const &context, ForwardTensors const &tensors) const = 0;
  virtual void backward(CallContext const &context, BackwardTensors const &tensors) const = 0;

  /// Starts out as nothing; the constructor adds to it.
  KernelNeeds needs;
};

/// What a CustomOp also derives from, so that it can run.
class CustomKernels {
public:
  CustomKernels() = default;
  CustomKernels(CustomKernels const &) = delete;
  CustomKernels &operator=(CustomKernels const &) = delete;
  virtual ~CustomKernels() = default;

  /// Null if the device is not supported. `setup` comes in the operator's preferred order. A kernel
  /// that wants another order, dtype or gradient mode for an input, weight or output changes it
  /// there, and Plait converts that operand on the way.
  virtual std::unique_ptr<Kernel> make_kernel(Device const &device, Attributes const &attributes,
                                              KernelSetup &setup) const = 0;
};

/// For a kernel that takes only float32, and overwrites its gradients.
void use_plain_floats(KernelSetup &setup);

} // namespace plait
