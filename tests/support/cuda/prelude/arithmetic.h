#pragma once

// Unlike <cmath>, this puts isnan, isfinite and the float overloads in the global namespace, where
// device code has them.
#include <math.h>

#include <type_traits>

template <typename A, typename B>
concept ArithmeticPair = std::is_arithmetic_v<A> && std::is_arithmetic_v<B>;

/// As fminf does, this prefers a number to a NaN.
template <typename A, typename B, typename T = std::common_type_t<A, B>>
  requires ArithmeticPair<A, B>
__forceinline__ T min(A a, B b) {
  return T(a) < T(b) || b != b ? T(a) : T(b);
}

template <typename A, typename B, typename T = std::common_type_t<A, B>>
  requires ArithmeticPair<A, B>
__forceinline__ T max(A a, B b) {
  return T(a) > T(b) || b != b ? T(a) : T(b);
}

__forceinline__ int __popc(unsigned x) {
  return __builtin_popcount(x);
}
__forceinline__ int __popcll(unsigned long long x) {
  return __builtin_popcountll(x);
}
__forceinline__ int __ffs(int x) {
  return __builtin_ffs(x);
}
__forceinline__ int __ffsll(long long x) {
  return __builtin_ffsll(x);
}
__forceinline__ int __clz(int x) {
  return x == 0 ? 32 : __builtin_clz(x);
}
__forceinline__ int __clzll(long long x) {
  return x == 0 ? 64 : __builtin_clzll(x);
}
__forceinline__ unsigned __umulhi(unsigned a, unsigned b) {
  return (1ULL * a * b) >> 32;
}

__forceinline__ unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (static_cast<__uint128_t>(a) * b) >> 64;
}

__forceinline__ int __float_as_int(float x) {
  return __builtin_bit_cast(int, x);
}
__forceinline__ unsigned __float_as_uint(float x) {
  return __builtin_bit_cast(unsigned, x);
}
__forceinline__ float __int_as_float(int x) {
  return __builtin_bit_cast(float, x);
}
__forceinline__ float __uint_as_float(unsigned x) {
  return __builtin_bit_cast(float, x);
}
__forceinline__ long long __double_as_longlong(double x) {
  return __builtin_bit_cast(long long, x);
}
__forceinline__ double __longlong_as_double(long long x) {
  return __builtin_bit_cast(double, x);
}

// These round once each as long as the file is compiled without contraction.
__forceinline__ float __fadd_rn(float a, float b) {
  return a + b;
}
__forceinline__ float __fsub_rn(float a, float b) {
  return a - b;
}
__forceinline__ float __fmul_rn(float a, float b) {
  return a * b;
}
__forceinline__ float __fdiv_rn(float a, float b) {
  return a / b;
}
__forceinline__ float __frcp_rn(float x) {
  return 1 / x;
}
__forceinline__ float __fsqrt_rn(float x) {
  return sqrtf(x);
}
__forceinline__ float __fmaf_rn(float a, float b, float c) {
  return fmaf(a, b, c);
}
__forceinline__ double __dadd_rn(double a, double b) {
  return a + b;
}
__forceinline__ double __dsub_rn(double a, double b) {
  return a - b;
}
__forceinline__ double __dmul_rn(double a, double b) {
  return a * b;
}

// The fast functions take the steps that the hardware takes, and so lose what it loses.
__forceinline__ float emulated_fast_exp(float x) {
  return exp2f(x * static_cast<float>(M_LOG2E));
}
__forceinline__ float emulated_fast_log(float x) {
  return log2f(x) * static_cast<float>(M_LN2);
}
__forceinline__ float __fdividef(float a, float b) {
  return a * (fabsf(b) > 0x1p126F ? 0 : 1 / b);
}

inline float normcdff(float x) {
  return static_cast<float>(0.5 * erfc(-x * M_SQRT1_2));
}
inline double emulated_rsqrt(double x) {
  return 1 / sqrt(x);
}
inline float emulated_rsqrtf(float x) {
  return static_cast<float>(emulated_rsqrt(x));
}

/// Reduces the angle before scaling it, so that multiples of a half give exact zeros.
inline void sincospi(double x, double *sine, double *cosine) {
  double const quarter_turns = rint(2 * fmod(x, 2));
  double const angle = M_PI * (fmod(x, 2) - quarter_turns / 2);
  *sine = sin(angle);
  *cosine = cos(angle);
  for (double turn = -4; turn < quarter_turns; ++turn) {
    double const previous = *sine;
    *sine = *cosine;
    *cosine = -previous;
  }
}

inline void sincospif(float x, float *sine, float *cosine) {
  double wide_sine;
  double wide_cosine;
  sincospi(x, &wide_sine, &wide_cosine);
  *sine = static_cast<float>(wide_sine);
  *cosine = static_cast<float>(wide_cosine);
}

// Some versions of glibc declare these names.
#define __expf emulated_fast_exp
#define __logf emulated_fast_log
#define rsqrt emulated_rsqrt
#define rsqrtf emulated_rsqrtf
