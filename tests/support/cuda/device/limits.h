#pragma once

#include <cstddef>

/// The emulated devices. Launch limits are those of compute capability 9.0.
namespace plait::emulator {

inline constexpr int device_count = 4;
inline constexpr size_t device_bytes = size_t{8} << 30;

/// Few, so that a grid sized by them is small and its threads loop.
inline constexpr int multiprocessors = 2;
inline constexpr int threads_per_multiprocessor = 2048;

inline constexpr unsigned warp_lanes = 32;
inline constexpr unsigned max_block_threads = 1024;
inline constexpr unsigned max_block_z = 64;
inline constexpr unsigned max_grid_x = 0x7FFFFFFF;
inline constexpr unsigned max_grid_yz = 65535;
inline constexpr size_t default_shared_bytes = size_t{48} << 10;
inline constexpr size_t max_shared_bytes = size_t{227} << 10;
inline constexpr size_t max_argument_bytes = 32764;
inline constexpr size_t max_pitch = 0x7FFFFFFF;

} // namespace plait::emulator
