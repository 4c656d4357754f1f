#pragma once

#include <driver_types.h>

#include <cstddef>
#include <cstdint>

/// What the prelude turns CUDA's launches and built-in functions into.
namespace plait::emulator {

/// A kernel and the bytes of its arguments, from which `invoke` runs one thread.
struct KernelCall {
  void const *kernel;
  void (*invoke)(void const *kernel, void const *arguments);
  void const *arguments;
  size_t argument_bytes;
};

cudaError_t launch_kernel(cudaLaunchConfig_t const &config, KernelCall const &call);

struct SourceLine {
  char const *file;
  int line;
};

/// Waits for the whole block, and returns how many of its threads voted yes.
int block_barrier(bool vote, SourceLine where);

enum class WarpOp { SYNC, SHUFFLE, BALLOT, MATCH };

/// Waits for the lanes in `mask`. A shuffle returns the `value` of the lane `source`; a ballot, the
/// lanes whose `value` is not zero; a match, the lanes whose `value` is the caller's.
uint64_t warp_collective(WarpOp op, unsigned mask, uint64_t value, int source, SourceLine where);

/// The calling thread's place in its warp.
extern "C" int const plait_emulator_lane;

void note_atomic(void const *address, size_t bytes);
void note_fence();

/// Ends the running kernel with a report. It takes a printf format because the threads' stacks are
/// dropped without unwinding, and a string on one would leak.
[[noreturn, gnu::format(printf, 1, 2)]] void fault(char const *format, ...);

} // namespace plait::emulator
