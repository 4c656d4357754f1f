#include "fixtures.h"
#include "support/cuda/libraries/counts.h"
#include "support/cuda/libraries/test_array.h"

#include <cublasLt.h>

#include <cmath>

using namespace plait::emulator::test;
using plait::emulator::library_counts;

namespace {

using Floats = std::vector<float>;
using Bits = std::vector<uint16_t>;

template <class T>
void set(cublasLtMatrixLayoutOpaque_t &layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  REQUIRE(cublasLtMatrixLayoutSetAttribute(&layout, name, &value, sizeof(T)) == 0);
}

cublasLtMatrixLayoutOpaque_t layout(int rows, int columns, int leading,
                                    cudaDataType_t type = CUDA_R_32F) {
  cublasLtMatrixLayoutOpaque_t made;
  REQUIRE(cublasLtMatrixLayoutInit(&made, type, rows, columns, leading) == 0);
  return made;
}

void set_batch(cublasLtMatrixLayoutOpaque_t &layout, int32_t count, int64_t stride) {
  set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count);
  set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride);
}

/// A product of packed column-major matrices, whose parts a test may change. C has D's layout.
struct Product {
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulPreferenceOpaque_t preference{};
  cublasLtMatrixLayoutOpaque_t a, b, d;
  cublasLtMatmulHeuristicResult_t choice{};
  int found = -1;
  float alpha = 1;
  float beta = 0;
  void const *c = nullptr;
  void *workspace = nullptr;
  size_t workspace_bytes = 0;

  Product(int m, int n, int k, cudaDataType_t type = CUDA_R_32F)
      : a(layout(m, k, m, type)), b(layout(k, n, k, type)), d(layout(m, n, m, type)) {
    REQUIRE(cublasLtCreate(&handle) == 0);
    REQUIRE(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F) == 0);
    REQUIRE(cublasLtMatmulPreferenceInit(&preference) == 0);
  }
  Product(Product const &) = delete;
  ~Product() {
    cublasLtMatmulDescDestroy(operation);
    cublasLtDestroy(handle);
  }

  template <class T>
  void describe(cublasLtMatmulDescAttributes_t name, T value) const {
    REQUIRE(cublasLtMatmulDescSetAttribute(operation, name, static_cast<void const *>(&value),
                                           sizeof(T)) == 0);
  }

  template <class T>
  void prefer(cublasLtMatmulPreferenceAttributes_t name, T value) {
    REQUIRE(cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof(T)) == 0);
  }

  void add_bias(void const *bias) const {
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  void lend(void *memory, size_t bytes) {
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, bytes);
    workspace = memory;
    workspace_bytes = bytes;
  }

  cublasStatus_t search() {
    return cublasLtMatmulAlgoGetHeuristic(handle, operation, &a, &b, &d, &d, &preference, 1,
                                          &choice, &found);
  }

  cublasStatus_t multiply(void const *a_data, void const *b_data, void *d_data) {
    return cublasLtMatmul(handle, operation, &alpha, a_data, &a, b_data, &b, &beta, c, &d, d_data,
                          &d, &choice.algo, workspace, workspace_bytes, nullptr);
  }

  template <class In, class Out>
  std::vector<Out> result(Array<In> const &a_data, Array<In> const &b_data,
                          Array<Out> const &d_data) {
    REQUIRE(search() == CUBLAS_STATUS_SUCCESS);
    REQUIRE(found == 1);
    REQUIRE(multiply(a_data.data(), b_data.data(), d_data.data()) == CUBLAS_STATUS_SUCCESS);
    return d_data.read();
  }
};

} // namespace

TEST_SUITE_BEGIN("cublas");

TEST_CASE("products follow the layouts") {
  // [1 2 3; 4 5 6] times [7 8; 9 10; 11 12] is [58 64; 139 154].
  Product product(2, 2, 3);
  Array<float> a{1, 4, 2, 5, 3, 6};
  Array<float> b{7, 9, 11, 8, 10, 12};
  Array<float> a_by_rows{1, 2, 3, 4, 5, 6};
  Array<float> b_by_rows{7, 8, 9, 10, 11, 12};
  Array<float> d{NAN, NAN, NAN, NAN};
  SUBCASE("a beta of 0 does not read C") {
    product.c = d.data();
    CHECK(product.result(a, b, d) == Floats{58, 139, 64, 154});
  }
  SUBCASE("transposes") {
    product.a = layout(3, 2, 3);
    product.describe(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    CHECK(product.result(a_by_rows, b, d) == Floats{58, 139, 64, 154});
    product.b = layout(2, 3, 2);
    product.describe(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
    CHECK(product.result(a_by_rows, b_by_rows, d) == Floats{58, 139, 64, 154});
  }
  SUBCASE("row order") {
    product.a = layout(2, 3, 3);
    set(product.a, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW);
    set(product.d, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW);
    CHECK(product.result(a_by_rows, b, d) == Floats{58, 64, 139, 154});
  }
  SUBCASE("gaps between columns are neither read nor written") {
    product.a = layout(2, 3, 3);
    product.d = layout(2, 2, 3);
    CHECK(product.result(Array<float>{1, 4, NAN, 2, 5, NAN, 3, 6}, b,
                         Array<float>{0, 0, -1, 0, 0}) == Floats{58, 139, -1, 64, 154});
  }
  SUBCASE("alpha and beta, out of place and in place") {
    Array<float> c{1, 2, 3, 4};
    product.c = c.data();
    product.alpha = 2;
    product.beta = -10;
    CHECK(product.result(a, b, d) == Floats{106, 258, 98, 268});
    CHECK(product.result(a, b, c) == Floats{106, 258, 98, 268});
  }
}

TEST_CASE("a batch may broadcast an input and interleave its results") {
  Product product(1, 2, 1);
  product.d = layout(1, 2, 2);
  set_batch(product.a, 2, 1);
  set_batch(product.b, 2, 0);
  set_batch(product.d, 2, 1);
  CHECK(product.result(Array<float>{2, 3}, Array<float>{10, 100}, Array<float>{0, 0, 0, 0}) ==
        Floats{20, 30, 200, 300});
}

TEST_CASE("a product of several ragged tiles is exact on small integers") {
  int const m = 19;
  int const n = 7;
  int const k = 261;
  Floats a;
  Floats b;
  Floats expected;
  for (int i = 0; i < m * k; ++i) {
    a.push_back(static_cast<float>(i % 11 - 5));
    b.push_back(static_cast<float>(i % 13 - 6));
  }
  for (int i = 0; i < m * n; ++i) {
    expected.push_back(0);
    for (int p = 0; p < k; ++p) {
      expected.back() += a[p * m + i % m] * b[i / m * k + p];
    }
  }
  CHECK(Product(m, n, k).result(Array(a), Array(b), Array(Floats(expected.size()))) == expected);
}

TEST_CASE("16-bit inputs are summed in float") {
  // 2048 + 1 + 1 in float16 and 256 + 1 + 1 in bfloat16: either sum would stall in its own type.
  Array<uint16_t> halves{0x6800, 0x3c00, 0x3c00};
  Array<uint16_t> half_ones{0x3c00, 0x3c00, 0x3c00};
  CHECK(Product(1, 1, 3, CUDA_R_16F).result(halves, half_ones, Array<uint16_t>{0}) == Bits{0x6801});

  Product product(1, 1, 3, CUDA_R_16BF);
  Array<uint16_t> brain{0x4380, 0x3f80, 0x3f80};
  Array<uint16_t> brain_ones{0x3f80, 0x3f80, 0x3f80};
  CHECK(product.result(brain, brain_ones, Array<uint16_t>{0}) == Bits{0x4381});
  product.d = layout(1, 1, 1, CUDA_R_32F);
  CHECK(product.result(brain, brain_ones, Array<float>{0}) == Floats{258});
}

TEST_CASE("a long sum is rounded midway unless the preferences forbid it") {
  // 257, then -256, in bfloat16, which cannot hold 257.
  Bits terms(256);
  terms[0] = 0x4380;
  terms[1] = 0x3f80;
  terms[255] = 0xc380;
  Array<uint16_t> a(terms);
  Array<uint16_t> ones(Bits(256, 0x3f80));
  Array<uint8_t> workspace(std::vector<uint8_t>(512));
  Product product(1, 1, 256, CUDA_R_16BF);
  product.lend(workspace.data(), 512);
  int64_t before = library_counts().rounding_matmuls;
  CHECK(product.result(a, ones, Array<uint16_t>{7}) == Bits{0});
  product.prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                 CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  CHECK(product.result(a, ones, Array<uint16_t>{7}) == Bits{0x3f80});
  CHECK(library_counts().rounding_matmuls == before + 1);
  CHECK(workspace.read() == std::vector<uint8_t>(512, 0xff));
}

TEST_CASE("TF32 rounds the operands of a product, and only when asked") {
  Product product(1, 1, 1);
  Array<float> a{4097};
  Array<float> d{0};
  int64_t before = library_counts().tf32_matmuls;
  CHECK(product.result(a, Array<float>{3}, d) == Floats{12291});
  product.describe(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, CUBLAS_COMPUTE_32F_FAST_TF32);
  CHECK(product.result(a, a, d) == Floats{4096 * 4096});
  CHECK(library_counts().tf32_matmuls == before + 1);
}

TEST_CASE("a bias is added to each column, after alpha") {
  Product product(4, 2, 4);
  Array<float> bias{1, 2, 3, 4};
  product.add_bias(bias.data());
  product.alpha = 10;
  CHECK(product.result(Array(Floats(16, 1)), Array<float>{1, 0, 0, 0, 1, 1, 0, 0},
                       Array(Floats(8))) == Floats{11, 12, 13, 14, 21, 22, 23, 24});
}

TEST_CASE("the heuristic finds nothing where the documentation promises nothing") {
  Product product(4, 4, 4);
  Array<float> bias(Floats(8));
  product.add_bias(bias.data());
  SUBCASE("a misaligned bias") {
    product.add_bias(bias.data() + 1);
  }
  SUBCASE("a bias with a misaligned operand") {
    product.prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 8);
  }
  SUBCASE("a bias with misaligned columns") {
    product.a = layout(4, 4, 5);
  }
  SUBCASE("a bias with one column") {
    product.b = product.d = layout(4, 1, 4);
  }
  SUBCASE("a bias in row order") {
    set(product.d, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW);
  }
  SUBCASE("an empty sum") {
    product.a = layout(4, 0, 4);
    product.b = layout(0, 4, 4);
  }
  SUBCASE("a batch longer than a grid") {
    for (auto *matrix : {&product.a, &product.b, &product.d}) {
      set_batch(*matrix, 65536, 16);
    }
  }
  CHECK(product.search() == CUBLAS_STATUS_SUCCESS);
  CHECK(product.found == 0);
}

TEST_CASE("types outside cuBLAS's table are not supported") {
  Product product(8, 8, 8, CUDA_R_16F);
  SUBCASE("two kinds of input") {
    product.b = layout(8, 8, 8, CUDA_R_32F);
  }
  SUBCASE("the other 16-bit type as output") {
    product.d = layout(8, 8, 8, CUDA_R_16BF);
  }
  SUBCASE("16-bit alpha and beta") {
    product.describe(CUBLASLT_MATMUL_DESC_SCALE_TYPE, CUDA_R_16F);
  }
  SUBCASE("TF32 for 16-bit inputs") {
    product.describe(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, CUBLAS_COMPUTE_32F_FAST_TF32);
  }
  SUBCASE("a bias of another type than D") {
    product.add_bias(nullptr);
    product.describe(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, CUDA_R_32F);
  }
  CHECK(product.search() == CUBLAS_STATUS_NOT_SUPPORTED);
}

TEST_CASE("contradictory layouts are refused") {
  Product product(2, 3, 4);
  auto refused = [&](char const *words) {
    CHECK(product.search() == CUBLAS_STATUS_INVALID_VALUE);
    CHECK(contains(only_report(), words));
  };
  SUBCASE("overlapping columns") {
    product.b = layout(4, 3, 3);
    refused("the leading dimension of B is 3, less than 4");
  }
  SUBCASE("a transpose that the layout does not match") {
    product.describe(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    refused("op(A) is 4 by 2");
  }
  SUBCASE("a broadcast by a batch count of 1") {
    set_batch(product.a, 2, 8);
    set_batch(product.d, 2, 6);
    refused("the batch counts differ");
  }
}

TEST_CASE("misuses of a product are refused") {
  Array<float> input(Floats(32, 1));
  Array<float> output(Floats(32));
  Array<float> workspace(Floats(256));
  Product product(4, 4, 4);
  product.lend(workspace.data(), 512);
  REQUIRE(product.search() == CUBLAS_STATUS_SUCCESS);
  float *a = input.data();
  float *d = output.data();
  auto refused = [&](char const *words) {
    CHECK(product.multiply(a, input.data(), d) != CUBLAS_STATUS_SUCCESS);
    CHECK(contains(only_report(), words));
  };

  SUBCASE("less alignment than was promised") {
    a += 4;
    refused("A lacks the alignment of 256 bytes");
    product.prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 16);
    REQUIRE(product.search() == CUBLAS_STATUS_SUCCESS);
    CHECK(product.multiply(a, input.data(), d) == CUBLAS_STATUS_SUCCESS);
    CHECK(output.read()[15] == 4);
  }
  SUBCASE("the algorithm of another problem") {
    product.b = product.d = layout(4, 3, 4);
    refused("not chosen for this problem");
  }
  SUBCASE("a short workspace") {
    product.workspace_bytes = product.choice.workspaceSize - 1;
    refused("but the algorithm needs");
  }
  SUBCASE("a misaligned workspace") {
    product.workspace = workspace.data() + 32;
    refused("not aligned to 256 bytes");
  }
  SUBCASE("an operand in the workspace") {
    a = workspace.data() + 64;
    refused("the workspace overlaps A");
  }
  SUBCASE("a result on top of an input") {
    a = d;
    refused("D overlaps A");
  }
  SUBCASE("results on top of each other") {
    for (auto *matrix : {&product.a, &product.b, &product.d}) {
      set_batch(*matrix, 2, 12);
    }
    REQUIRE(product.search() == CUBLAS_STATUS_SUCCESS);
    refused("the matrices of D's batch overlap");
  }
  SUBCASE("a beta without C") {
    product.beta = 1;
    refused("C is null");
  }
  SUBCASE("a destroyed handle") {
    REQUIRE(cublasLtDestroy(product.handle) == CUBLAS_STATUS_SUCCESS);
    refused("destroyed or never created");
    REQUIRE(cublasLtCreate(&product.handle) == CUBLAS_STATUS_SUCCESS);
  }
  SUBCASE("the handle of another device") {
    REQUIRE(cudaSetDevice(1) == cudaSuccess);
    refused("belongs to device 0");
    REQUIRE(cudaSetDevice(0) == cudaSuccess);
  }
  SUBCASE("a bias shorter than a column") {
    Array<float> bias{1, 2, 3};
    product.add_bias(bias.data());
    REQUIRE(product.search() == CUBLAS_STATUS_SUCCESS);
    CHECK(product.multiply(a, a, d) == CUBLAS_STATUS_SUCCESS);
    CHECK(contains(only_report(), "out of bounds"));
  }
}

TEST_SUITE_END();
