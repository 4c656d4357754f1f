#include "support/cuda/device/access_checks.h"

#include "support/cuda/device/memory.h"
#include "support/cuda/device/program.h"
#include "support/cuda/prelude/entry_points.h"

#include <cinttypes>
#include <cstdio>

namespace plait::emulator {

void report_access(AccessSite site, char const *problem) {
  in_kernel = false;
  char const *const verb = site.access == Access::READ    ? "read"
                           : site.access == Access::WRITE ? "write"
                                                          : "atomic access";
  fault("%s: a %zu-byte %s at %#" PRIxPTR ", by the code at %#" PRIxPTR, problem, site.bytes, verb,
        site.address, file_address(site.code) - 1);
}

void report_race(AccessSite site, AccessRecord other, bool other_wrote) {
  uint32_t const stamp = other >> stamp_shift;
  char const *const space =
      site.address - global_shadow.base < global_shadow.bytes ? "global" : "shared";
  char const *const verb = other_wrote ? "write" : "read";
  char problem[100];
  if (stamp < access_clock.block_start()) {
    std::snprintf(problem, sizeof problem, "race on %s memory with a %s by another block", space,
                  verb);
  } else {
    std::snprintf(problem, sizeof problem, "race on %s memory with a %s by thread %u", space, verb,
                  access_clock.thread_of(stamp));
  }
  report_access(site, problem);
}

void check_odd_states(AccessSite site, Shadow const &shadow) {
  bool const global = &shadow == &global_shadow;
  uint8_t const *const states = shadow.states + (site.address - shadow.base);
  for (size_t i = 0; i < site.bytes; ++i) {
    if (states[i] == 0) {
      report_access(site, global ? "out of bounds of global memory (or it was freed)"
                                 : "out of bounds of shared memory");
    }
    if ((states[i] & running_device_state) == 0) {
      report_access(site, "another device's memory");
    }
  }
  // Later bytes may be a struct's padding. If they are data, their poison shows in the result.
  if ((states[0] & uninitialised) != 0) {
    report_access(site, "uninitialised global memory");
  }
}

void check_host_access(AccessSite site) {
  in_kernel = false;
  if (site.access != Access::READ || !is_constant(site.address)) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    Location const location = locate(reinterpret_cast<void const *>(site.address));
    if (location.space != Space::PINNED || location.bytes_left < site.bytes) {
      report_access(site, "a host pointer");
    }
  }
  in_kernel = true;
}

void note_atomic(void const *address, size_t bytes) {
  if (!with_asan) {
    access_clock.acquire();
    check_access(address, bytes, Access::ATOMIC);
  }
}

void note_fence() {
  access_clock.fence();
}

} // namespace plait::emulator
