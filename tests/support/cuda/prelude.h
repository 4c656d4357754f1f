#pragma once

// Included ahead of a .cu file, this lets g++ compile it for the emulator. Only the CUDA that
// appears here and in prelude/ is emulated; anything else fails to compile.

// It stands for the toolkit's device headers, and has their names and conversions.
#pragma GCC system_header

#define __host__
#define __device__
#define __grid_constant__
// Empty, because libstdc++ uses the word inside attributes.
#define __noinline__

#ifdef __clang__
// Only clang-tidy reads these files with Clang.
#define __global__
#define __launch_bounds__(...)
#else
// The linker cannot merge copies of a function that is marked as __launch_bounds__ marks it.
#define __global__ static __attribute__((unused))

// Puts one no-op ahead of the kernel for each thread allowed, where a launch can count them. No
// other attribute takes a number that depends on a template and leaves it in the program.
// GCC 12 crashes on a bare constant, hence the sums.
#define __launch_bounds__(threads, ...)                                                            \
  __attribute__((patchable_function_entry((threads) + 0, (threads) + 0)))
#endif

// Unlike `static`, `thread_local` may follow `extern`. The tag finds the variable in the symbol
// table, and the alignment leaves a gap after it for an overrun to land in.
#define __shared__ thread_local __attribute__((abi_tag("shared"), aligned(2048)))

#include <cuda_runtime.h>

#include "support/cuda/prelude/arithmetic.h"
#include "support/cuda/prelude/atomics.h"
#include "support/cuda/prelude/collectives.h"
#include "support/cuda/prelude/launch.h"

// The emulator changes these only while it switches threads, so each thread sees constants.
// None is a dim3, because GCC instruments reads of a constant that has a constructor.
extern "C" uint3 const threadIdx, blockIdx, blockDim, gridDim;
inline constexpr int warpSize = 32;
