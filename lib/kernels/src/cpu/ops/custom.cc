#include "cpu/ops.h"

namespace plait::cpu {

KernelPtr make_kernel(CustomAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return make_custom_kernel(Device::cpu(threads.count()), attrs, setup);
}

} // namespace plait::cpu
