#pragma once

// A source with vector loops defines PLAIT_SIMD_FILE as its own path and includes this header after
// its ordinary ones. Highway then compiles the rest of that source once for each target:
//
//   #define PLAIT_SIMD_FILE "cpu/ops/softmax.cc"
//   #include "cpu/simd/targets.h"
//   #include "cpu/simd/vector-inl.h"
//
//   HWY_BEFORE_NAMESPACE();
//   namespace plait::cpu::HWY_NAMESPACE { ... }
//   HWY_AFTER_NAMESPACE();
//
//   #if HWY_ONCE
//   ... HWY_EXPORT(make); ... HWY_DYNAMIC_DISPATCH(make)(attrs, threads, setup) ...
//   #endif
//
// A whole kernel class lives in the target's namespace, so dispatch happens once, when it is made.

// Each target costs build time, so there are few.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#define HWY_TARGET_INCLUDE PLAIT_SIMD_FILE

#include <hwy/foreach_target.h>
