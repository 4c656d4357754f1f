#include "support/cuda/libraries/cublas_problem.h"

#include "support/cuda/libraries/stand_in.h"

#include <bit>

namespace plait::emulator::libraries {
namespace {

/// Asks the real library, which keeps the descriptors.
template <class T, class Get, class Descriptor, class Name>
T ask(Get get, Descriptor descriptor, Name name) {
  refuse_unless(descriptor != nullptr, CUBLAS_STATUS_INVALID_VALUE, "a descriptor is null");
  T value{};
  size_t written = 0;
  cublasStatus_t status = get(descriptor, name, static_cast<void *>(&value), sizeof(T), &written);
  refuse_unless(status == CUBLAS_STATUS_SUCCESS, status, "a descriptor lacks its attribute ", name);
  return value;
}

template <class T>
T attribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name) {
  return ask<T>(cublasLtMatrixLayoutGetAttribute, layout, name);
}

template <class T>
T attribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name) {
  return ask<T>(cublasLtMatmulDescGetAttribute, operation, name);
}

template <class T>
T attribute(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name) {
  return ask<T>(cublasLtMatmulPreferenceGetAttribute, preference, name);
}

template <class... Parts>
void require_valid(bool valid, Parts... parts) {
  refuse_unless(valid, CUBLAS_STATUS_INVALID_VALUE, parts...);
}

void require_modelled(bool modelled, char const *what) {
  refuse_unless(modelled, CUBLAS_STATUS_NOT_SUPPORTED, "the stand-in takes only ", what);
}

Layout read_layout(char const *name, cublasLtMatrixLayout_t descriptor, int32_t operation) {
  require_valid(operation == CUBLAS_OP_N || operation == CUBLAS_OP_T || operation == CUBLAS_OP_C,
                name, " has the unknown transform ", operation);
  auto order = attribute<int32_t>(descriptor, CUBLASLT_MATRIX_LAYOUT_ORDER);
  require_modelled(order == CUBLASLT_ORDER_COL || order == CUBLASLT_ORDER_ROW,
                   "row and column order");
  require_modelled(attribute<uint32_t>(descriptor, CUBLASLT_MATRIX_LAYOUT_BATCH_MODE) ==
                       CUBLASLT_BATCH_MODE_STRIDED,
                   "strided batches");
  Layout layout{
      .type = attribute<cudaDataType_t>(descriptor, CUBLASLT_MATRIX_LAYOUT_TYPE),
      .row_major = order == CUBLASLT_ORDER_ROW,
      .transposed = operation != CUBLAS_OP_N,
      .rows = attribute<int64_t>(descriptor, CUBLASLT_MATRIX_LAYOUT_ROWS),
      .columns = attribute<int64_t>(descriptor, CUBLASLT_MATRIX_LAYOUT_COLS),
      .leading = attribute<int64_t>(descriptor, CUBLASLT_MATRIX_LAYOUT_LD),
      .batch = attribute<int32_t>(descriptor, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT),
      .batch_stride = attribute<int64_t>(descriptor, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET),
  };
  require_valid(layout.rows >= 0 && layout.columns >= 0 && layout.batch > 0 &&
                    layout.batch_stride >= 0,
                name, " has a negative size or stride, or an empty batch");
  int64_t least = layout.row_major ? layout.columns : layout.rows;
  require_valid(layout.leading >= least, "the leading dimension of ", name, " is ", layout.leading,
                ", less than ", least);
  if (layout.batch == 1) {
    layout.batch_stride = 0;
  }
  return layout;
}

void check_shapes(Problem const &p) {
  require_valid(p.a.used_rows() == p.m() && p.b.used_columns() == p.n() && p.b.used_rows() == p.k(),
                "the shapes do not multiply: op(A) is ", p.a.used_rows(), " by ", p.k(),
                ", op(B) is ", p.b.used_rows(), " by ", p.b.used_columns(), " and D is ", p.m(),
                " by ", p.n());
  require_valid(p.a.batch == p.d.batch && p.b.batch == p.d.batch && p.c.batch == p.d.batch,
                "the batch counts differ: ", p.a.batch, ", ", p.b.batch, ", ", p.c.batch, " and ",
                p.d.batch);
  require_valid(p.c.rows == p.m() && p.c.columns == p.n() && p.c.row_major == p.d.row_major,
                "C and D differ in shape or order");
}

} // namespace

Element Layout::element() const {
  return type == CUDA_R_16F ? Element::f16 : type == CUDA_R_16BF ? Element::bf16 : Element::f32;
}

Strided Layout::at(void const *data) const {
  bool rows_adjacent = row_major == transposed;
  return {data,
          element(),
          {1, batch, used_columns(), used_rows()},
          {0, batch_stride, rows_adjacent ? leading : 1, rows_adjacent ? 1 : leading}};
}

uint64_t Problem::fingerprint() const {
  uint64_t hash = 0;
  auto mix = [&](auto... values) {
    ((hash = std::rotl((hash ^ static_cast<uint64_t>(values)) * 0x9e3779b97f4a7c15, 29) + 1), ...);
  };
  for (Layout const &l : {a, b, c, d}) {
    mix(l.type, l.row_major, l.transposed, l.rows, l.columns, l.leading, l.batch, l.batch_stride);
  }
  mix(compute, scale, has_bias, bias_type, bias_stride);
  return hash;
}

Problem read_problem(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                     cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  auto setting = [&](cublasLtMatmulDescAttributes_t name) {
    return attribute<int32_t>(operation, name);
  };
  require_valid(setting(CUBLASLT_MATMUL_DESC_TRANSC) == CUBLAS_OP_N, "C cannot be transposed");
  require_modelled(setting(CUBLASLT_MATMUL_DESC_POINTER_MODE) == CUBLASLT_POINTER_MODE_HOST,
                   "alpha and beta on the host");
  require_modelled(setting(CUBLASLT_MATMUL_DESC_FILL_MODE) == CUBLAS_FILL_MODE_FULL,
                   "full matrices");
  int32_t epilogue = setting(CUBLASLT_MATMUL_DESC_EPILOGUE);
  require_modelled(epilogue == CUBLASLT_EPILOGUE_DEFAULT || epilogue == CUBLASLT_EPILOGUE_BIAS,
                   "a bias as the epilogue");

  Problem problem{
      .a = read_layout("A", a, setting(CUBLASLT_MATMUL_DESC_TRANSA)),
      .b = read_layout("B", b, setting(CUBLASLT_MATMUL_DESC_TRANSB)),
      .c = read_layout("C", c, CUBLAS_OP_N),
      .d = read_layout("D", d, CUBLAS_OP_N),
      .compute = static_cast<cublasComputeType_t>(setting(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE)),
      .scale = static_cast<cudaDataType_t>(setting(CUBLASLT_MATMUL_DESC_SCALE_TYPE)),
      .has_bias = epilogue == CUBLASLT_EPILOGUE_BIAS,
  };
  require_modelled(problem.compute == CUBLAS_COMPUTE_32F ||
                       problem.compute == CUBLAS_COMPUTE_32F_PEDANTIC || problem.tf32(),
                   "sums in float");
  if (problem.has_bias) {
    int32_t type = setting(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE);
    problem.bias_type = type == -1 ? problem.d.type : static_cast<cudaDataType_t>(type);
    problem.bias = attribute<void const *>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    problem.bias_stride = attribute<int64_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE);
  }
  check_shapes(problem);
  return problem;
}

Preferences read_preferences(cublasLtMatmulPreference_t preference) {
  auto setting = [&](cublasLtMatmulPreferenceAttributes_t name) {
    return attribute<uint32_t>(preference, name);
  };
  require_modelled(setting(CUBLASLT_MATMUL_PREF_SEARCH_MODE) == CUBLASLT_SEARCH_BEST_FIT,
                   "searches for the best fit");
  Preferences preferences{attribute<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES),
                          setting(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK),
                          {setting(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                           setting(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
                           setting(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
                           setting(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)}};
  for (uint32_t alignment : preferences.alignments) {
    require_valid(std::has_single_bit(alignment), "the alignment ", alignment,
                  " is not a power of two");
  }
  return preferences;
}

} // namespace plait::emulator::libraries
