#include "kernels/harness/targets.h"

#include <map>
#include <stdexcept>

namespace plait::test {
namespace {

struct BuiltPlatform {
  DeviceKind kind;
  std::string prefix;
  Platform &(*get)();
};

/// A new back end adds its platform here.
std::vector<BuiltPlatform> built_platforms() {
  std::vector<BuiltPlatform> all;
#if PLAIT_CPU
  all.push_back({DeviceKind::cpu, "", cpu_platform});
#endif
#if PLAIT_CUDA
  all.push_back({DeviceKind::cuda, "cuda.", cuda_platform});
#endif
  return all;
}

struct Entry {
  Platform &(*platform)();
  std::function<void()> body;
};

/// By name. doctest keeps pointers to the keys.
std::map<std::string, Entry> &entries() {
  static std::map<std::string, Entry> all;
  return all;
}

Platform *running = nullptr;

void run_entry() {
  Entry const &entry = entries().at(doctest::getContextOptions()->currentTest->m_name);
  struct Running {
    explicit Running(Platform &platform) { running = &platform; }
    ~Running() { running = nullptr; }
  } const scope{entry.platform()};
  running->run_test(entry.body);
}

} // namespace

Platform const &platform() {
  return running != nullptr ? *running : throw std::logic_error{"this needs a DEVICE_TEST_CASE"};
}

Device test_device(int threads) {
  return platform().device(threads);
}

void for_each_target(std::function<void(Target const &)> const &body) {
  platform().for_each_target(body);
}

DeviceTest::DeviceTest(std::string const &name, std::function<void()> const &body, char const *file,
                       unsigned line, std::optional<DeviceKind> only) {
  for (BuiltPlatform const &each : built_platforms()) {
    if (only.value_or(each.kind) != each.kind) {
      continue;
    }
    auto const [entry, is_new] = entries().try_emplace(each.prefix + name, Entry{each.get, body});
    if (!is_new) {
      throw std::logic_error{"two test cases are called " + entry->first};
    }
    // What TEST_CASE does, for names that are known only at run time.
    doctest::detail::regTest(
        doctest::detail::TestCase(run_entry, file, line,
                                  doctest_detail_test_suite_ns::getCurrentTestSuite()) *
        entry->first.c_str());
  }
}

} // namespace plait::test
