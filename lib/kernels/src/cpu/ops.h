#pragma once

#include "backend.h"
#include "cpu/threads.h"

namespace plait::cpu {

/// One for each alternative of OpAttrs; see Backend::make_kernel.
using KernelPtr = std::unique_ptr<Kernel>;
KernelPtr make_kernel(ActivationAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(AdaptivePool2dAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(AvgPool2dAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(BatchNormAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(BinaryAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(CastAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(Conv2dAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(CrossEntropyAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(FlattenAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(LinearAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(MaxPool2dAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(PointwiseLossAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(ReshapeAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(SoftmaxAttrs const &attrs, Threads threads, KernelSetup &setup);
KernelPtr make_kernel(UnaryAttrs const &attrs, Threads threads, KernelSetup &setup);

} // namespace plait::cpu
