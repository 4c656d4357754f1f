#include "kernels.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

extern __shared__ __align__(16) unsigned char dynamic_shared_memory[];

// CUDA gives positions as unsigned and takes predicates as int.
// NOLINTBEGIN(bugprone-narrowing-conversions, readability-implicit-bool-conversion)

namespace plait::emulator::test {

namespace {

constexpr unsigned all_lanes = ~0U;
constexpr int one_thread = 1;

__device__ int first_index() {
  return blockIdx.x * blockDim.x + threadIdx.x;
}
__device__ int grid_stride() {
  return gridDim.x * blockDim.x;
}

/// Valid in thread 0.
__device__ int block_sum(int value) {
  __shared__ int warp_sums[32];
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    value += __shfl_down_sync(all_lanes, value, distance);
  }
  if (threadIdx.x % warpSize == 0) {
    warp_sums[threadIdx.x / warpSize] = value;
  }
  __syncthreads();
  for (unsigned warp = 1; threadIdx.x == 0 && warp < blockDim.x / warpSize; ++warp) {
    value += warp_sums[warp];
  }
  return value;
}

/// out[thread] = n
__global__ void fill_kernel(int *out, int const *, int n) {
  out[first_index()] = n;
}

__global__ void add_one_kernel(int *out, int const *in, int n) {
  for (int i = first_index(); i < n; i += grid_stride()) {
    out[i] = __ldg(in + i) + 1;
  }
}

__global__ void add_one_in_packs_kernel(int *out, int const *in, int n) {
  for (int i = first_index(); i < n / 4; i += grid_stride()) {
    int4 const x = reinterpret_cast<int4 const *>(in)[i];
    reinterpret_cast<int4 *>(out)[i] = {x.x + 1, x.y + 1, x.z + 1, x.w + 1};
  }
}

/// Each thread writes its six coordinates as decimal digits, the slowest first.
__global__ void write_position_kernel(int *out, int const *, int) {
  unsigned const digits[] = {blockIdx.z,  blockIdx.y,  blockIdx.x,
                             threadIdx.z, threadIdx.y, threadIdx.x};
  unsigned const sizes[] = {gridDim.z, gridDim.y, gridDim.x, blockDim.z, blockDim.y, blockDim.x};
  int index = 0;
  int position = 0;
  for (int i = 0; i < 6; ++i) {
    index = index * sizes[i] + digits[i];
    position = position * 10 + digits[i];
  }
  out[index] = position;
}

/// out[block] = the sum of that block's part of `in`
__global__ void sum_blocks_kernel(int *out, int const *in, int) {
  int const sum = block_sum(in[first_index()]);
  if (threadIdx.x == 0) {
    out[blockIdx.x] = sum;
  }
}

/// The last block to count itself in out[0] replaces the count with the sum of `in`.
__global__ void sum_grid_kernel(int *out, int const *in, int) {
  int const sum = block_sum(in[first_index()]);
  if (threadIdx.x == 0) {
    out[1 + blockIdx.x] = sum;
    __threadfence();
    if (atomicAdd(out, 1) == static_cast<int>(gridDim.x) - 1) {
      out[0] = 0;
      for (unsigned block = 0; block < gridDim.x; ++block) {
        out[0] += out[1 + block];
      }
    }
  }
}

__global__ void reverse_in_dynamic_shared_kernel(int *out, int const *in, int n) {
  int *const staged = reinterpret_cast<int *>(dynamic_shared_memory);
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    staged[i] = in[i];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    out[i] = staged[n - 1 - i];
  }
}

/// Passes each thread's number n lanes down its warp, through shared memory.
__global__ void rotate_in_warp_kernel(int *out, int const *, int n) {
  __shared__ int slots[1024];
  int value = threadIdx.x;
  for (int i = 0; i < n; ++i) {
    slots[threadIdx.x] = value;
    __syncwarp();
    value = slots[threadIdx.x / 32 * 32 + (threadIdx.x + 1) % 32];
    __syncwarp();
  }
  out[threadIdx.x] = value;
}

/// Thread n writes the results.
__global__ void use_collectives_kernel(int *out, int const *, int n) {
  int const t = threadIdx.x;
  int const results[] = {__shfl_sync(all_lanes, t, 3),
                         __shfl_sync(all_lanes, t, 11, 8),
                         __shfl_up_sync(all_lanes, t, 2),
                         __shfl_up_sync(all_lanes, t, 6, 8),
                         __shfl_down_sync(all_lanes, t, 2, 8),
                         __shfl_down_sync(all_lanes, t, 3, 8),
                         __shfl_xor_sync(all_lanes, t, 8, 8),
                         __shfl_xor_sync(all_lanes, t, 16, 8),
                         static_cast<int>(__shfl_xor_sync(all_lanes, t + 0.5, 1) * 2),
                         static_cast<int>(__shfl_xor_sync(all_lanes, 1ULL * t << 40, 2) >> 40),
                         static_cast<int>(__ballot_sync(all_lanes, t % 32 < 4)),
                         __any_sync(all_lanes, t == 63),
                         __any_sync(all_lanes, t == 0),
                         __all_sync(all_lanes, t >= 32),
                         __all_sync(all_lanes, t != 63),
                         static_cast<int>(__match_any_sync(all_lanes, t / 4)),
                         __syncthreads_count(t % 3 == 0),
                         __syncthreads_or(t == 0),
                         __syncthreads_or(false),
                         __syncthreads_and(t != 0),
                         __syncthreads_and(true)};
  for (unsigned i = 0; t == n && i < sizeof results / sizeof(int); ++i) {
    out[i] = results[i];
  }
}

/// Each row of the block sums its lanes' numbers once more than the row before it.
__global__ void sum_in_teams_kernel(int *out, int const *, int) {
  unsigned const mask = ((1U << blockDim.x) - 1) << threadIdx.y * blockDim.x % 32;
  int total = 0;
  for (unsigned round = 0; round <= threadIdx.y; ++round) {
    int sum = threadIdx.x;
    for (int flips = blockDim.x / 2; flips > 0; flips /= 2) {
      sum += __shfl_xor_sync(mask, sum, flips, blockDim.x);
    }
    total += sum;
  }
  if (threadIdx.x == 0) {
    out[threadIdx.y] = total;
  }
}

__global__ void use_atomics_kernel(int *out, int const *, int) {
  int const t = first_index();
  atomicAdd(out, t);
  atomicMin(out + 1, 5 - t);
  atomicMax(out + 2, t);
  atomicOr(out + 3, 1 << t % 4);
  atomicAdd(out + 4, atomicCAS(out + 5, 0, 7) == 0);
  atomicAdd(out + 6, atomicExch(out + 7, 2));
}

__global__ void use_arithmetic_kernel(int *out, int const *, int) {
  float sine;
  float cosine;
  sincospif(-1.5F, &sine, &cosine);
  double third_sine;
  double third_cosine;
  sincospi(2.0 / 3, &third_sine, &third_cosine);
  float const nan = __uint_as_float(0x7FC00000);
  auto const thousandths = [](double x) { return static_cast<int>(rint(1000 * x)); };
  int const results[] = {__popc(0xF1),
                         __ffs(8),
                         __clz(0),
                         __clz(1),
                         static_cast<int>(__umulhi(1U << 31, 6)),
                         static_cast<int>(__umul64hi(1ULL << 63, 10)),
                         __float_as_int(1.0F),
                         min(2, -3),
                         static_cast<int>(max(4.0F, nan)),
                         isnan(nan) && !isfinite(nan) && !isinf(nan),
                         sine == 1 && cosine == 0,
                         thousandths(third_sine),
                         thousandths(third_cosine),
                         thousandths(__expf(1)),
                         thousandths(__logf(10)),
                         thousandths(rsqrtf(4)),
                         thousandths(normcdff(1)),
                         thousandths(__fdividef(1, 8)),
                         thousandths(__fdividef(0x1p127F, 0x1p127F)),
                         static_cast<int>(__half2float(__float2half(2049))),
                         static_cast<int>(__bfloat162float(__float2bfloat16(259)))};
  for (unsigned i = 0; i < sizeof results / sizeof(int); ++i) {
    out[i] = results[i];
  }
}

/// Neighbours share a word, but no byte.
__global__ void write_own_bytes_kernel(int *out, int const *, int) {
  reinterpret_cast<unsigned char *>(out)[first_index()] += 1;
}

/// Copies a struct whose padding was never written. Thread t writes t ^ 1.
__global__ void copy_padded_struct_kernel(int *out, int const *, int) {
  struct Padded {
    char tag;
    double value;
  };
  __shared__ Padded first[64];
  __shared__ Padded second[64];
  first[threadIdx.x].tag = 0;
  first[threadIdx.x].value = threadIdx.x;
  __syncthreads();
  second[threadIdx.x ^ 1] = first[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = static_cast<int>(second[threadIdx.x].value);
}

/// Reads, after n warp barriers, the number that the block's last thread wrote before them.
__global__ void spend_stamps_kernel(int *out, int const *, int n) {
  __shared__ int last;
  if (threadIdx.x == blockDim.x - 1) {
    last = threadIdx.x;
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int i = 0; i < n; ++i) {
      __syncwarp(1);
    }
    *out = last;
  }
}

template <int warps>
__global__ void __launch_bounds__(warps * 32, 2) bounded_kernel(int *, int const *, int) {}

__global__ void unbounded_kernel(int *, int const *, int) {}

template <int count>
struct Table {
  int values[count];
};

template <int count>
__global__ void __launch_bounds__(one_thread)
    read_table_kernel(int *out, __grid_constant__ Table<count> const table) {
  *out = table.values[count - 1];
}

template <int count>
cudaError_t launch_with_table(int *out, int value) {
  static Table<count> table;
  table.values[count - 1] = value;
  cudaLaunchConfig_t const config{.gridDim = 1, .blockDim = one_thread};
  cudaError_t const status = cudaLaunchKernelEx(&config, read_table_kernel<count>, out, table);
  table.values[count - 1] = 0;
  return status;
}

} // namespace

cudaError_t launch(Kernel kernel, Launch const &how, int *out, int const *in, int n) {
  cudaLaunchConfig_t const config{how.grid, how.block, how.shared_bytes, how.stream};
  return cudaLaunchKernelEx(&config, kernel, out, in, n);
}

cudaError_t launch_with_16_kb(int *out, int value) {
  return launch_with_table<4096>(out, value);
}
cudaError_t launch_with_32_kb(int *out, int value) {
  return launch_with_table<8192>(out, value);
}

Kernel const fill = fill_kernel;
Kernel const add_one = add_one_kernel;
Kernel const add_one_in_packs = add_one_in_packs_kernel;
Kernel const write_position = write_position_kernel;
Kernel const sum_blocks = sum_blocks_kernel;
Kernel const sum_grid = sum_grid_kernel;
Kernel const reverse_in_dynamic_shared = reverse_in_dynamic_shared_kernel;
Kernel const rotate_in_warp = rotate_in_warp_kernel;
Kernel const use_collectives = use_collectives_kernel;
Kernel const sum_in_teams = sum_in_teams_kernel;
Kernel const use_atomics = use_atomics_kernel;
Kernel const use_arithmetic = use_arithmetic_kernel;
Kernel const write_own_bytes = write_own_bytes_kernel;
Kernel const copy_padded_struct = copy_padded_struct_kernel;
Kernel const spend_stamps = spend_stamps_kernel;
Kernel const bounded_by_96 = bounded_kernel<3>;
Kernel const unbounded = unbounded_kernel;

} // namespace plait::emulator::test

// NOLINTEND(bugprone-narrowing-conversions, readability-implicit-bool-conversion)
