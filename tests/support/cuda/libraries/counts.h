#pragma once

#include <cstdint>

namespace plait::emulator {

/// What the stand-ins for NVIDIA's libraries have accepted since the program began. Work counts
/// when it is queued, so the replay of a captured graph adds nothing.
struct LibraryCounts {
  int64_t cudnn_plans = 0; ///< Finalized by the real cuDNN, for a described H100.
  int64_t convolutions = 0;
  int64_t tensor_core_convolutions = 0;
  int64_t tf32_convolutions = 0;
  int64_t matmul_searches = 0; ///< Calls of cuBLASLt's heuristic.
  int64_t matmuls = 0;
  int64_t tf32_matmuls = 0;
  int64_t bias_matmuls = 0;
  int64_t rounding_matmuls = 0; ///< Those that keep partial sums in a 16-bit type.
  int64_t sorts = 0;
};

LibraryCounts library_counts();

} // namespace plait::emulator
