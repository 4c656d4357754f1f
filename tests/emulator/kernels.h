#pragma once

#include <cuda_runtime_api.h>

/// The kernels that test the emulator. They share a signature, so that one function launches all.
namespace plait::emulator::test {

using Kernel = void (*)(int *out, int const *in, int n);

struct Launch {
  dim3 grid = 1;
  dim3 block = 64;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

cudaError_t launch(Kernel kernel, Launch const &how, int *out, int const *in = nullptr, int n = 0);

/// Each passes a struct of that size by value, and changes it after the launch. The kernel writes
/// the struct's last element, `value`.
cudaError_t launch_with_16_kb(int *out, int value);
cudaError_t launch_with_32_kb(int *out, int value);

/// Right kernels, described where they are defined.
extern Kernel const fill, add_one, add_one_in_packs, write_position, sum_blocks, sum_grid,
    reverse_in_dynamic_shared, rotate_in_warp, use_collectives, sum_in_teams, use_atomics,
    use_arithmetic, write_own_bytes, copy_padded_struct, spend_stamps, bounded_by_96, unbounded;

/// Kernels with one planted bug each, for blocks of 64 threads.
extern Kernel const barrier_in_branch, two_barriers, mask_without_caller, mask_with_absent_lane,
    masks_disagree, bad_shuffle_width, uses_lane_outside_mask, trap, no_barrier_before_read,
    no_barrier_before_reuse, no_warp_barrier, no_barrier_after_atomics, count_without_atomic,
    blocks_write_one_place, shift_in_place, sum_grid_without_fence, reads_stale_shared,
    overruns_shared, misaligned_pair, misaligned_quad;

} // namespace plait::emulator::test
