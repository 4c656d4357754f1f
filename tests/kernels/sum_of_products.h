#pragma once

#include <cstdint>

// The arithmetic of the custom operator in custom_test.cc, for the host and for a GPU.

#ifdef __CUDACC__
#define PLAIT_TEST_ANYWHERE __host__ __device__
#else
#define PLAIT_TEST_ANYWHERE
#endif

namespace plait::test {

/// `gain * a * b`, where `b` repeats to the length of `a`, folded by addition to `count` elements.
struct SumOfProducts {
  float const *a;
  float const *b;
  float *to;
  int64_t a_count;
  int64_t b_count;
  int64_t count;
  float gain;

  PLAIT_TEST_ANYWHERE void compute(int64_t element) const {
    float sum = 0;
    for (int64_t i = element; i < a_count; i += count) {
      sum += gain * a[i] * b[i % b_count];
    }
    to[element] = sum;
  }
};

/// Whether the job was queued on the `cudaStream_t`.
bool launch_on_gpu(SumOfProducts const &job, void *stream);

} // namespace plait::test
