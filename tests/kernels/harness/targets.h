#pragma once

#include <functional>
#include <optional>

#include <doctest/doctest.h>

#include "plait/kernels/tensor.h"

/// A TEST_CASE that exists once for each back end in the build. CUDA's is called "cuda.<name>".
#define DEVICE_TEST_CASE(name) PLAIT_TEST_ON(DOCTEST_ANONYMOUS(device_test_), name, std::nullopt)

/// The same for one back end, if it is in the build.
#define CPU_TEST_CASE(name) PLAIT_TEST_ON(DOCTEST_ANONYMOUS(device_test_), name, DeviceKind::cpu)
#define CUDA_TEST_CASE(name) PLAIT_TEST_ON(DOCTEST_ANONYMOUS(device_test_), name, DeviceKind::cuda)

#define PLAIT_TEST_ON(body, name, kind)                                                            \
  void body();                                                                                     \
  DeviceTest const DOCTEST_CAT(body, _entry){name, body, __FILE__, __LINE__, kind};                \
  void body()

namespace plait::test {

/// Where kernels run: a device and, on the CPU, an instruction set.
struct Target {
  Device (*device)(int threads);
  /// False where this only repeats an earlier target with other instructions, so that checks of
  /// anything but arithmetic may leave it out.
  bool is_primary = true;
};

/// What the tests need of a back end. None of it relies on the kernels that they check.
class Platform {
public:
  virtual ~Platform() = default;

  /// Runs one test case, with whatever must come before and after it.
  virtual void run_test(std::function<void()> const &body) { body(); }

  virtual Device device(int threads) const = 0;

  /// Calls `body` for each target this machine has, and names the target in any failure.
  virtual void for_each_target(std::function<void(Target const &)> const &body) const = 0;

  /// Moves bytes between the host and `device`, in either direction, after the work queued so far
  /// on its main stream.
  virtual void copy_bytes(Device const &device, void const *from, void *to, size_t bytes) const = 0;

  /// Gives `calls` a stream and waits for what they queue on it. Checks that they do nothing else:
  /// they take no memory, and do not wait for the device.
  virtual void check_only_queues(Device const &device,
                                 std::function<void(Stream)> const &calls) const = 0;

  /// Then kernels are slow, and tensors of gigabytes are out of the question.
  virtual bool is_emulated() const { return false; }

  /// Calls `body` for several orders of running the streams, where that can be chosen.
  virtual void for_each_schedule(std::function<void()> const &body) const { body(); }
};

/// Each is defined only if its back end is built.
Platform &cpu_platform();
Platform &cuda_platform();

/// That of the DEVICE_TEST_CASE that is running.
Platform const &platform();

/// Its device. A GPU ignores `threads`.
Device test_device(int threads = 1);

void for_each_target(std::function<void(Target const &)> const &body);

/// A global of this type adds test cases, as the macros above do.
struct DeviceTest {
  DeviceTest(std::string const &name, std::function<void()> const &body, char const *file,
             unsigned line, std::optional<DeviceKind> only = std::nullopt);
};

} // namespace plait::test
