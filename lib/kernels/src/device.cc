#include "plait/kernels/device.h"

#include "backend.h"
#include "plait/op-attrs/format.h"

namespace plait {

std::string to_string(DeviceId device) {
  return device.kind == DeviceKind::cpu ? "cpu" : fmt::format("{}:{}", device.kind, device.index);
}

Device Device::cpu(int threads) {
  constexpr int max_threads = 1024;
  require(threads >= 0 && threads <= max_threads, "threads must be between 1 and {}, got {}",
          max_threads, threads);
#if PLAIT_CPU
  return Device{make_cpu_backend(threads)};
#else
  fail<Unsupported>("this build has no CPU back end; configure it with -DPLAIT_CPU=ON");
#endif
}

DeviceId Device::id() const {
  return backend_->id();
}

int Device::threads() const {
  return backend_->threads();
}

int64_t Device::memory_bytes() const {
  return backend_->memory_bytes();
}

Allocator Device::allocator() const {
  return backend_->allocator();
}

void Device::synchronize(Stream stream) const {
  backend_->synchronize(stream);
}

} // namespace plait
