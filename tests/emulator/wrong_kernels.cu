#include "kernels.h"

// CUDA gives positions as unsigned and takes predicates as int.
// NOLINTBEGIN(bugprone-narrowing-conversions, readability-implicit-bool-conversion)

namespace plait::emulator::test {

namespace {

constexpr unsigned all_lanes = ~0U;

__global__ void barrier_in_branch_kernel(int *, int const *, int) {
  if (threadIdx.x < 40) {
    __syncthreads();
  }
}

__global__ void two_barriers_kernel(int *, int const *, int) {
  if (threadIdx.x < 32) { // NOLINT(bugprone-branch-clone)
    __syncthreads();
  } else {
    __syncthreads();
  }
}

__global__ void mask_without_caller_kernel(int *, int const *, int) {
  __syncwarp(0xFFFF);
}

__global__ void mask_with_absent_lane_kernel(int *out, int const *, int) {
  if (threadIdx.x < 20) {
    out[threadIdx.x] = __shfl_sync(all_lanes, 1, 0);
  }
}

__global__ void masks_disagree_kernel(int *out, int const *, int) {
  out[threadIdx.x] = __ballot_sync(threadIdx.x % 32 < 16 ? 0xFFFF : all_lanes, 1);
}

__global__ void bad_shuffle_width_kernel(int *out, int const *, int) {
  out[threadIdx.x] = __shfl_down_sync(all_lanes, 1, 1, 12);
}

__global__ void uses_lane_outside_mask_kernel(int *out, int const *, int) {
  if (threadIdx.x < 2) {
    out[threadIdx.x] = __shfl_down_sync(0x3, 7, 1);
  }
}

__global__ void trap_kernel(int *, int const *, int) {
  if (blockIdx.x == 1 && threadIdx.x == 5) {
    __trap();
  }
  __syncthreads();
}

// The next three mean thread t to write t ^ 1.

__global__ void no_barrier_before_read_kernel(int *out, int const *, int) {
  __shared__ int slots[64];
  slots[threadIdx.x] = 0;
  __syncthreads();
  slots[threadIdx.x] = threadIdx.x;
  out[threadIdx.x] = slots[threadIdx.x ^ 1];
}

__global__ void no_barrier_before_reuse_kernel(int *out, int const *, int n) {
  __shared__ int slots[64];
  slots[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = slots[threadIdx.x ^ 1];
  slots[threadIdx.x] = n;
}

/// A shuffle makes the lanes meet, but promises nothing about memory.
__global__ void no_warp_barrier_kernel(int *out, int const *, int) {
  __shared__ int slots[64];
  slots[threadIdx.x] = threadIdx.x;
  int const zero = __shfl_sync(all_lanes, 0, 0);
  out[threadIdx.x] = slots[threadIdx.x ^ 1] + zero;
}

__global__ void no_barrier_after_atomics_kernel(int *out, int const *, int) {
  __shared__ int count;
  if (threadIdx.x == 0) {
    count = 0;
  }
  __syncthreads();
  atomicAdd(&count, 1);
  if (threadIdx.x == 0) {
    out[0] = count;
  }
}

__global__ void count_without_atomic_kernel(int *out, int const *, int) {
  ++out[0];
}

__global__ void blocks_write_one_place_kernel(int *out, int const *, int) {
  out[threadIdx.x] = blockIdx.x;
}

/// The barrier protects a block from itself, but not from the next one.
__global__ void shift_in_place_kernel(int *out, int const *, int) {
  int const i = blockIdx.x * blockDim.x + threadIdx.x;
  int const next = out[i + 1];
  __syncthreads();
  out[i] = next;
}

__global__ void sum_grid_without_fence_kernel(int *out, int const *, int) {
  if (threadIdx.x == 0) {
    out[1 + blockIdx.x] = 1;
    if (atomicAdd(out, 1) == 1) {
      out[3] = out[1] + out[2];
    }
  }
}

/// Only block n writes what every block reads.
__global__ void reads_stale_shared_kernel(int *out, int const *, int n) {
  __shared__ int slots[64];
  if (int const block = blockIdx.x; block == n) {
    slots[threadIdx.x] = 1;
  }
  __syncthreads();
  out[blockIdx.x * blockDim.x + threadIdx.x] = slots[threadIdx.x];
}

__global__ void overruns_shared_kernel(int *out, int const *, int) {
  __shared__ int slots[64];
  int *const second = slots + 1;
  second[threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x] = slots[1];
}

template <typename Pack>
__global__ void misaligned_kernel(int *out, int const *in, int) {
  auto const *const packs = reinterpret_cast<Pack const *>(in + sizeof(Pack) / sizeof(int) / 2);
  Pack const pack = packs[threadIdx.x];
  out[threadIdx.x] = pack.x + pack.y;
}

} // namespace

Kernel const barrier_in_branch = barrier_in_branch_kernel;
Kernel const two_barriers = two_barriers_kernel;
Kernel const mask_without_caller = mask_without_caller_kernel;
Kernel const mask_with_absent_lane = mask_with_absent_lane_kernel;
Kernel const masks_disagree = masks_disagree_kernel;
Kernel const bad_shuffle_width = bad_shuffle_width_kernel;
Kernel const uses_lane_outside_mask = uses_lane_outside_mask_kernel;
Kernel const trap = trap_kernel;
Kernel const no_barrier_before_read = no_barrier_before_read_kernel;
Kernel const no_barrier_before_reuse = no_barrier_before_reuse_kernel;
Kernel const no_warp_barrier = no_warp_barrier_kernel;
Kernel const no_barrier_after_atomics = no_barrier_after_atomics_kernel;
Kernel const count_without_atomic = count_without_atomic_kernel;
Kernel const blocks_write_one_place = blocks_write_one_place_kernel;
Kernel const shift_in_place = shift_in_place_kernel;
Kernel const sum_grid_without_fence = sum_grid_without_fence_kernel;
Kernel const reads_stale_shared = reads_stale_shared_kernel;
Kernel const overruns_shared = overruns_shared_kernel;
Kernel const misaligned_pair = misaligned_kernel<int2>;
Kernel const misaligned_quad = misaligned_kernel<int4>;

} // namespace plait::emulator::test

// NOLINTEND(bugprone-narrowing-conversions, readability-implicit-bool-conversion)
