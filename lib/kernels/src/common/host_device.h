#pragma once

/// Marks a function that is not constexpr as one that GPU kernels call too.
#ifdef __CUDACC__
#define PLAIT_HOST_DEVICE __host__ __device__
#else
#define PLAIT_HOST_DEVICE
#endif
