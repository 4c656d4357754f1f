#include "cpu/ops.h"

#define PLAIT_SIMD_FILE "cpu/ops/activation.cc"
#include "cpu/simd/targets.h"

#include "cpu/simd/activations-inl.h"
#include "cpu/simd/elementwise-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

KernelPtr make(ActivationAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return with_function(attrs.op,
                       [&](auto function) { return make_elementwise(function, threads, setup); });
}

} // namespace
} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(make);

KernelPtr make_kernel(ActivationAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make)(attrs, threads, setup);
}

} // namespace plait::cpu
#endif
