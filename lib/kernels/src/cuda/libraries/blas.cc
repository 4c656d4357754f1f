#include "cuda/libraries/blas.h"

#include <cublasLt.h>

#include "cuda/copy.h"
#include "cuda/libraries/alignment.h"
#include "cuda/runtime.h"
#include "plait/op-attrs/format.h"

// cuBLAS is column-major, so it reads each of our matrices as its transpose and is asked for
// C^T = B^T A^T. Its descriptors live on the stack, and it caches its own heuristics.

namespace plait::cuda {
namespace {

void check(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    fail<OutOfMemory>("out of memory: cuBLAS cannot {}", action);
  }
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail<Error>("cuBLAS cannot {}: {}", action, cublasLtGetStatusString(status));
  }
}

cudaDataType_t data_type(DType dtype) {
  return dtype == DType::float16 ? CUDA_R_16F : dtype == DType::bfloat16 ? CUDA_R_16BF : CUDA_R_32F;
}

template <class Descriptor, class Name, class Value>
void set(cublasStatus_t (*setter)(Descriptor *, Name, void const *, size_t), Descriptor &descriptor,
         Name name, Value const &value) {
  check(setter(&descriptor, name, static_cast<void const *>(&value), sizeof(Value)),
        "describe a product");
}

/// Of an operand that takes part as `rows` by `columns`.
template <class Void>
cublasLtMatrixLayoutOpaque_t layout_of(GemmOperand<Void> const &operand, DType dtype, int64_t rows,
                                       int64_t columns, int64_t batch) {
  if (operand.is_transposed) {
    std::swap(rows, columns);
  }
  cublasLtMatrixLayoutOpaque_t layout{};
  check(cublasLtMatrixLayoutInit(&layout, data_type(dtype), static_cast<uint64_t>(columns),
                                 static_cast<uint64_t>(rows), operand.row_stride),
        "describe a matrix");
  if (batch > 1) {
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(batch));
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        operand.batch_stride);
  }
  return layout;
}

cublasLtMatmulDescOpaque_t operation_of(Gemm const &gemm, CudaOptions options) {
  cublasLtMatmulDescOpaque_t operation{};
  bool const rounds = options.tf32 && gemm.input == DType::float32;
  check(cublasLtMatmulDescInit(
            &operation, rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
        "describe a product");
  auto const put = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    set(cublasLtMatmulDescSetAttribute, operation, name, value);
  };
  put(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{gemm.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  put(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{gemm.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  if (gemm.bias != nullptr) {
    put(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
    put(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
  }
  return operation;
}

cublasLtMatmulPreferenceOpaque_t preference_of(Gemm const &gemm, size_t workspace_bytes) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  check(cublasLtMatmulPreferenceInit(&preference), "describe a product");
  auto const put = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    set(cublasLtMatmulPreferenceSetAttribute, preference, name, value);
  };
  constexpr uint32_t best = 256;
  put(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_bytes});
  put(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, common_alignment(best, gemm.b.data));
  put(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, common_alignment(best, gemm.a.data));
  put(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, common_alignment(best, gemm.c.data, gemm.bias));
  put(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, common_alignment(best, gemm.c.data, gemm.bias));
  // The other schemes for a split sum round its parts to the output's type.
  put(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  return preference;
}

/// Gives C what it holds before any product is added: the bias, or zeros.
void start_result(Stream stream, Gemm const &gemm) {
  Dims const dims{gemm.batch, gemm.m, gemm.n};
  Strided<void> const c{gemm.c.data, gemm.output, {gemm.c.batch_stride, gemm.c.row_stride, 1}};
  if (gemm.bias != nullptr) {
    copy(stream, dims, {gemm.bias, gemm.output, {0, 0, 1}}, c);
  } else {
    fill(stream, dims, c, 0);
  }
}

} // namespace

Blas::Blas(CudaOptions options) : options_(options) {
  check(cublasLtCreate(&handle_), "start");
}

Blas::~Blas() {
  cublasLtDestroy(handle_);
}

int64_t Blas::workspace_for(int64_t operand_bytes) {
  constexpr int64_t least = int64_t{64} << 10;
  constexpr int64_t most = int64_t{32} << 20; // What NVIDIA recommends for Hopper.
  return std::min(least + 4 * std::min(operand_bytes, most), most);
}

void Blas::multiply(Stream stream, Gemm gemm, std::span<std::byte> workspace) const {
  if (gemm.m == 0 || gemm.n == 0) {
    return;
  }
  if (gemm.k == 0) {
    if (!gemm.adds) {
      start_result(stream, gemm);
    }
    return;
  }
  if (gemm.bias != nullptr) {
    if (try_multiply(stream, gemm, workspace)) {
      return;
    }
    // The fused bias needs well-aligned operands.
    start_result(stream, gemm);
    gemm.bias = nullptr;
    gemm.adds = true;
  }
  constexpr int64_t max_batch = 65535; // A grid's limit.
  for (int64_t first = 0; first < gemm.batch; first += max_batch) {
    Gemm part = gemm;
    part.batch = std::min(gemm.batch - first, max_batch);
    part.a.data = advanced(gemm.a.data, first * gemm.a.batch_stride, gemm.input);
    part.b.data = advanced(gemm.b.data, first * gemm.b.batch_stride, gemm.input);
    part.c.data = advanced(gemm.c.data, first * gemm.c.batch_stride, gemm.output);
    require<Unsupported>(try_multiply(stream, part, workspace),
                         "cuBLAS has no algorithm for the product of {}[{}, {}] and [{}, {}]",
                         gemm.input, gemm.m, gemm.k, gemm.k, gemm.n);
  }
}

bool Blas::try_multiply(Stream stream, Gemm const &gemm, std::span<std::byte> workspace) const {
  auto operation = operation_of(gemm, options_);
  auto preference = preference_of(gemm, workspace.size());
  auto a = layout_of(gemm.a, gemm.input, gemm.m, gemm.k, gemm.batch);
  auto b = layout_of(gemm.b, gemm.input, gemm.k, gemm.n, gemm.batch);
  auto c = layout_of(gemm.c, gemm.output, gemm.m, gemm.n, gemm.batch);

  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  cublasStatus_t const status = cublasLtMatmulAlgoGetHeuristic(handle_, &operation, &b, &a, &c, &c,
                                                               &preference, 1, &choice, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) {
    check(status, "choose an algorithm");
  }
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || found == 0) {
    return false;
  }
  float const kept = gemm.adds ? 1 : 0;
  check(cublasLtMatmul(handle_, &operation, &gemm.scale, gemm.b.data, &b, gemm.a.data, &a, &kept,
                       gemm.c.data, &c, gemm.c.data, &c, &choice.algo, workspace.data(),
                       workspace.size(), native(stream)),
        "multiply");
  return true;
}

} // namespace plait::cuda
