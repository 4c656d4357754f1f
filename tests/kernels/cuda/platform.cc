#include "kernels/cuda/runtime.h"
#include "kernels/harness/targets.h"

#if PLAIT_EMULATED
#include "support/cuda/emulator.h"
#endif

namespace plait::test {
namespace {

class CudaPlatform final : public Platform {
public:
  /// Each test case has a Device of its own, so that its end is checked too.
  void run_test(std::function<void()> const &body) override {
    struct Ending {
      std::optional<Device> &device;

      ~Ending() {
        cudaError_t const status = cudaDeviceSynchronize();
        device.reset();
        check_no_reports();
        CHECK(status == cudaSuccess);
      }
    };
    device_ = Device::cuda();
    Ending const ending{device_};
    body();
  }

  Device device(int) const override { return *device_; }

  void for_each_target(std::function<void(Target const &)> const &body) const override {
    struct Ending {
      ~Ending() { check_no_reports(); }
    } const ending;
    body({test_device});
  }

  void copy_bytes(Device const &device, void const *from, void *to, size_t bytes) const override {
    cudaStream_t stream = handle_of(device.stream());
    if (bytes > 0) {
      check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    }
    check_cuda(cudaStreamSynchronize(stream));
  }

  void check_only_queues(Device const &device,
                         std::function<void(Stream)> const &calls) const override {
    Graph{device, calls}.replay();
  }

#if PLAIT_EMULATED
  bool is_emulated() const override { return true; }

  void for_each_schedule(std::function<void()> const &body) const override {
    for (uint64_t seed = 1; seed <= 8; ++seed) {
      CAPTURE(seed);
      emulator::set_schedule_seed(seed);
      body();
    }
  }
#endif

private:
  std::optional<Device> device_;
};

} // namespace

Platform &cuda_platform() {
  static CudaPlatform platform;
  return platform;
}

} // namespace plait::test
