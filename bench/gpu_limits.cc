// Prints one of the first GPU's limits. Like limits.cc, it shares no code with Plait. It measures
// one thing and exits, which frees what it took.

#include <algorithm>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <cublasLt.h>
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <cudnn.h>

#include "rate.h"

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string{"cannot use the GPU: "} + cudaGetErrorString(status));
  }
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(std::string{"cuBLAS failed: "} + cublasLtGetStatusString(status));
  }
}

template <class T>
T *allocate(size_t count) {
  T *memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(T)));
  return memory;
}

/// A GPU draws less power, and so runs faster, on zeros.
template <class T>
T *random_matrix(size_t size) {
  constexpr size_t distinct_rows = 128;
  std::minstd_rand generator{std::random_device{}()};
  std::uniform_real_distribution<float> uniform{-1, 1};
  std::vector<T> rows(distinct_rows * size);
  std::ranges::generate(rows, [&] { return T{uniform(generator)}; });
  T *const matrix = allocate<T>(size * size);
  for (size_t first = 0; first < size * size; first += rows.size()) {
    check(cudaMemcpy(matrix + first, rows.data(), rows.size() * sizeof(T), cudaMemcpyHostToDevice));
  }
  return matrix;
}

/// GFLOP/s of a large square product, with one operand transposed as tensor cores like it.
template <class T>
double gemm_rate(cudaDataType type, cublasComputeType_t compute) {
  constexpr int64_t size = 8192;
  constexpr size_t workspace_bytes = size_t{32} << 20U;
  T const *const a = random_matrix<T>(size);
  T const *const b = random_matrix<T>(size);
  T *const c = allocate<T>(size * size);
  char *const workspace = allocate<char>(workspace_bytes);

  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t product = nullptr;
  cublasLtMatrixLayout_t layout = nullptr;
  cublasOperation_t const transposed = CUBLAS_OP_T;
  check(cublasLtCreate(&handle));
  check(cublasLtMatmulDescCreate(&product, compute, CUDA_R_32F));
  check(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                       sizeof transposed));
  check(cublasLtMatrixLayoutCreate(&layout, type, size, size, size));

  float const one = 1;
  float const zero = 0;
  return billions_per_second(2.0 * size * size * size, [&] {
    check(cublasLtMatmul(handle, product, &one, a, layout, b, layout, &zero, c, layout, c, layout,
                         nullptr, workspace, workspace_bytes, nullptr));
    check(cudaDeviceSynchronize());
  });
}

/// GB/s, read and written, of copying a buffer far larger than the cache.
double copy_bandwidth() {
  constexpr size_t bytes = size_t{1} << 30U;
  char *const from = allocate<char>(bytes);
  char *const to = allocate<char>(bytes);
  check(cudaMemset(from, 1, bytes));
  return billions_per_second(2.0 * bytes, [&] {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice));
    check(cudaDeviceSynchronize());
  });
}

std::string gpu_name() {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0));
  return properties.name;
}

/// Of a library that packs its version as (major * 100 + minor) * 100 + patch.
std::string dotted(size_t version) {
  return std::to_string(version / 10000) + '.' + std::to_string(version / 100 % 100) + '.' +
         std::to_string(version % 100);
}

} // namespace

int main(int argc, char **argv) try {
  std::string_view const what = argc == 2 ? argv[1] : "";
  if (what == "f32" || what == "tf32") {
    auto const compute = what == "f32" ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_32F_FAST_TF32;
    std::cout << gemm_rate<float>(CUDA_R_32F, compute) << '\n';
  } else if (what == "bf16") {
    std::cout << gemm_rate<__nv_bfloat16>(CUDA_R_16BF, CUBLAS_COMPUTE_32F) << '\n';
  } else if (what == "copy") {
    std::cout << copy_bandwidth() << '\n';
  } else if (what == "name") {
    std::cout << gpu_name() << '\n';
  } else if (what == "version") {
    std::cout << "CUDA " << CUDART_VERSION / 1000 << '.' << CUDART_VERSION % 1000 / 10
              << ", cuBLAS " << dotted(cublasLtGetVersion()) << ", cuDNN "
              << dotted(cudnnGetVersion()) << '\n';
  } else {
    std::cerr << "usage: plait-gpu-limits f32|tf32|bf16|copy|name|version\n";
    return 2;
  }
  return 0;
} catch (std::exception const &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
