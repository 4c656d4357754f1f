#pragma once

#include "dispatch/recent.h"
#include "plait/kernels/kernel.h"

namespace plait {

/// Holds the views of each call against the setup, so that kernels can trust them.
class ViewChecker {
public:
  ViewChecker(DeviceId device, OpAttrs attrs, KernelSetup setup);

  KernelSetup const &setup() const { return setup_; }

  void check(ForwardTensors const &tensors, KernelNeeds const &needs) const;
  void check(BackwardTensors const &tensors, KernelNeeds const &needs) const;

private:
  void check_forward_views(ForwardTensors const &tensors, KernelNeeds const &needs,
                           bool in_backward) const;

  /// The signature for these inputs, or null if they are at their bounds.
  std::shared_ptr<OpSignature const>
  shorter_signature(std::span<ConstTensorView const> inputs) const;

  DeviceId device_;
  OpAttrs attrs_;
  KernelSetup setup_;
  OpSignature bounds_;
  Recent<OpSignature> shorter_;
};

} // namespace plait
