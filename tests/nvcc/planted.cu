// A kernel with the faults that check_kernels.cmake looks for. It is never run.

constexpr int live_values = 96;

// Two such blocks on a multiprocessor leave each thread 32 registers.
__global__ void __launch_bounds__(1024, 2) crowded(float *data, int rounds) {
  float values[live_values];
#pragma unroll
  for (int i = 0; i < live_values; ++i) {
    values[i] = data[i * blockDim.x + threadIdx.x];
  }
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int i = 0; i < live_values; ++i) {
      values[i] *= values[(i + 1) % live_values];
    }
  }
#pragma unroll
  for (int i = 0; i < live_values; ++i) {
    data[i * blockDim.x + threadIdx.x] = values[i];
  }
}
