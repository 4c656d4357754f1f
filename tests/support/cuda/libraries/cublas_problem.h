#pragma once

#include "support/cuda/libraries/strided.h"

#include <cublasLt.h>

namespace plait::emulator::libraries {

/// One matrix of a product, or a batch of them.
struct Layout {
  cudaDataType_t type{};
  bool row_major = false;
  bool transposed = false;
  int64_t rows = 0; ///< As stored, before any transpose; likewise `columns`.
  int64_t columns = 0;
  int64_t leading = 0;
  int64_t batch = 1;
  int64_t batch_stride = 0;

  int64_t used_rows() const { return transposed ? columns : rows; }
  int64_t used_columns() const { return transposed ? rows : columns; }
  Element element() const;

  /// The matrices as the product uses them, with the dimensions 1, batch, columns and rows.
  Strided at(void const *data) const;

  bool operator==(Layout const &) const = default;
};

/// D = alpha * A * B + beta * C + bias, as cuBLASLt's descriptors give it.
struct Problem {
  Layout a, b, c, d;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  cudaDataType_t scale{};
  bool has_bias = false;
  cudaDataType_t bias_type{};
  void const *bias = nullptr;
  int64_t bias_stride = 0;

  int64_t m() const { return d.rows; }
  int64_t n() const { return d.columns; }
  int64_t k() const { return a.used_columns(); }
  bool tf32() const { return compute == CUBLAS_COMPUTE_32F_FAST_TF32; }

  /// A hash of everything but the bias's address.
  uint64_t fingerprint() const;
};

/// Refuses descriptors that contradict each other, or ask for what the stand-in cannot compute.
Problem read_problem(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                     cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d);

/// With the library's defaults.
struct Preferences {
  uint64_t max_workspace = 0;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256}; ///< Of A, B, C and D.
};

Preferences read_preferences(cublasLtMatmulPreference_t preference);

} // namespace plait::emulator::libraries
