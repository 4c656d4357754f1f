// The stand-in for cuBLASLt. Descriptors are the real library's; the heuristic and the product are
// here. Where the documentation does not promise an algorithm, the heuristic finds none.

#include "support/cuda/libraries/cublas_problem.h"
#include "support/cuda/libraries/multiply.h"
#include "support/cuda/libraries/stand_in.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <utility>

namespace plait::emulator::libraries {
namespace {

constexpr int64_t workspace_alignment = 256;
constexpr int64_t vector_bytes = 16;
constexpr int64_t max_batch = 65535; // A grid's z.
constexpr uint64_t wanted_workspace = 64 << 10;
constexpr int64_t split_depth = 128;

/// Never destroyed, since a caller's static objects may hold handles.
auto &handles() {
  static auto *live = new Handles<cublasLtHandle_t, cublasStatus_t>(CUBLAS_STATUS_NOT_INITIALIZED);
  return *live;
}

/// What a `cublasLtMatmulAlgo_t` holds here: the promises under which it was chosen.
struct Algorithm {
  uint64_t problem;
  uint64_t workspace;
  std::array<uint32_t, 4> alignments;
  uint64_t rounds_partial_sums;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

/// The rows of the documentation's table of types that sum in float.
bool has_documented_types(Problem const &p) {
  bool inputs =
      p.a.type == CUDA_R_32F || (!p.tf32() && (p.a.type == CUDA_R_16F || p.a.type == CUDA_R_16BF));
  return inputs && p.b.type == p.a.type && (p.d.type == p.a.type || p.d.type == CUDA_R_32F) &&
         p.c.type == p.d.type && p.scale == CUDA_R_32F && (!p.has_bias || p.bias_type == p.d.type);
}

/// Why no algorithm serves the problem, or null if one does.
char const *obstacle(Problem const &p, Preferences const &preferences) {
  if (std::min({p.m(), p.n(), p.k()}) == 0) {
    return "a dimension is 0";
  }
  bool vectorised = is_aligned(p.bias, vector_bytes);
  auto const *alignment = preferences.alignments.begin();
  for (Layout const &layout : {p.a, p.b, p.c, p.d}) {
    int64_t bytes = size_of(layout.element());
    if (std::max({layout.rows, layout.columns, layout.leading}) > INT_MAX ||
        layout.batch > max_batch) {
      return "a dimension is too large";
    }
    if (std::cmp_less(*alignment, bytes)) {
      return "an operand is less aligned than its elements";
    }
    vectorised &=
        (*alignment++ | layout.leading * bytes | layout.batch_stride * bytes) % vector_bytes == 0;
  }
  if (p.has_bias && (!vectorised || p.d.row_major || p.d.type != p.a.type ||
                     std::min({p.m(), p.n(), p.k()}) == 1)) {
    return "a bias needs 16-byte alignment, column order, one type and dimensions above 1";
  }
  return nullptr;
}

/// Takes every liberty that the preferences allow.
Algorithm choose(Problem const &p, Preferences const &preferences) {
  uint64_t workspace = std::min(preferences.max_workspace, wanted_workspace);
  uint32_t in_output_type =
      CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE;
  bool rounds = (preferences.reduction_schemes & in_output_type) != 0 && workspace > 0 &&
                p.k() >= 2 * split_depth && p.d.type != CUDA_R_32F;
  return {p.fingerprint(), workspace, preferences.alignments, rounds ? 1U : 0U};
}

Algorithm algorithm_for(Problem const &p, cublasLtMatmulAlgo_t const *given) {
  refuse_unless(has_documented_types(p), CUBLAS_STATUS_NOT_SUPPORTED,
                "the combination of types is not supported");
  if (given == nullptr) {
    char const *reason = obstacle(p, {});
    refuse_unless(reason == nullptr, CUBLAS_STATUS_NOT_SUPPORTED, "no algorithm serves: ", reason);
    return choose(p, {});
  }
  Algorithm algorithm{};
  std::memcpy(&algorithm, given, sizeof(algorithm));
  refuse_unless(algorithm.problem == p.fingerprint(), CUBLAS_STATUS_INVALID_VALUE,
                "the algorithm was not chosen for this problem");
  return algorithm;
}

struct Call {
  Problem problem;
  Algorithm algorithm;
  float alpha, beta;
  Strided a, b, c, d;
  void *workspace;
  size_t workspace_bytes;

  /// Repeated for each column of D.
  Strided bias() const { return {problem.bias, d.element, d.dims, {0, problem.bias_stride, 0, 1}}; }
};

void check_workspace(Call const &call) {
  refuse_unless(call.workspace_bytes >= call.algorithm.workspace, CUBLAS_STATUS_INVALID_VALUE,
                "the workspace has ", call.workspace_bytes, " bytes, but the algorithm needs ",
                call.algorithm.workspace);
  refuse_unless(call.workspace_bytes == 0 ||
                    (call.workspace != nullptr && is_aligned(call.workspace, workspace_alignment)),
                CUBLAS_STATUS_INVALID_VALUE, "the workspace is null or not aligned to ",
                workspace_alignment, " bytes");
}

void check_operands(Call const &call) {
  auto check = [&](char const *name, Strided const &operand, int64_t alignment, bool may_be_d) {
    refuse_unless(operand.data != nullptr, CUBLAS_STATUS_INVALID_VALUE, name, " is null");
    refuse_unless(is_aligned(operand.data, alignment), CUBLAS_STATUS_NOT_SUPPORTED, name,
                  " lacks the alignment of ", alignment,
                  " bytes that the algorithm was chosen for");
    refuse_unless(may_be_d || !overlap(operand, call.d), CUBLAS_STATUS_INVALID_VALUE, "D overlaps ",
                  name);
    refuse_unless(!overlap(operand, byte_range(call.workspace, call.workspace_bytes)),
                  CUBLAS_STATUS_INVALID_VALUE, "the workspace overlaps ", name);
  };
  auto const [a, b, c, d] = call.algorithm.alignments;
  check("D", call.d, d, true);
  check("A", call.a, a, false);
  check("B", call.b, b, false);
  if (call.beta != 0 || call.c.data != nullptr) {
    check("C", call.c, c, call.c.data == call.d.data && call.problem.c == call.problem.d);
  }
  if (call.problem.has_bias) {
    check("the bias", call.bias(), vector_bytes, false);
  }
  refuse_unless(!overlaps_itself(call.d), CUBLAS_STATUS_INVALID_VALUE,
                "the matrices of D's batch overlap");
}

/// The packed arrays hold transposes, so this computes D' = B' * A'.
std::vector<double> products(Call const &call) {
  std::vector<float> a = load(call.a);
  std::vector<float> b = load(call.b);
  if (call.problem.tf32()) {
    round_to_tf32(a);
    round_to_tf32(b);
  }
  int64_t m = call.problem.m();
  int64_t n = call.problem.n();
  int64_t k = call.problem.k();
  bool rounds = call.algorithm.rounds_partial_sums != 0;
  int64_t slice = rounds ? split_depth : k;
  std::vector<double> sums(call.d.size());
  for (int64_t p = 0; p < k; p += slice) {
    for (int64_t i = 0; i < call.problem.d.batch; ++i) {
      add_product(n, m, std::min(slice, k - p), {&b[i * n * k + p], k, 1},
                  {&a[(i * k + p) * m], m, 1}, &sums[i * n * m], m);
    }
    if (rounds) {
      for (double &sum : sums) {
        sum = round_to(call.d.element, static_cast<float>(sum));
      }
    }
  }
  return sums;
}

void compute(Call const &call) {
  scribble(call.workspace, call.workspace_bytes);
  std::vector<double> sums = products(call);
  blend(sums, call.alpha, call.beta, call.c);
  if (call.problem.has_bias) {
    blend(sums, 1, 1, call.bias());
  }
  store(call.d, sums);
}

float read_scale(char const *name, void const *scale) {
  refuse_unless(scale != nullptr, CUBLAS_STATUS_INVALID_VALUE, name, " is null");
  return *static_cast<float const *>(scale);
}

} // namespace
} // namespace plait::emulator::libraries

using namespace plait::emulator::libraries;
using plait::emulator::enqueue;
using plait::emulator::LibraryCounts;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  return entry_point(__func__, [&] {
    refuse_unless(handle != nullptr, CUBLAS_STATUS_INVALID_VALUE, "the result's address is null");
    *handle = handles().create();
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return entry_point(__func__, [&] {
    handles().destroy(handle);
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int requested,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *found) {
  return entry_point(__func__, [&] {
    handles().check(handle);
    refuse_unless(requested > 0 && results != nullptr && found != nullptr,
                  CUBLAS_STATUS_INVALID_VALUE, "there is no room for a result");
    Problem problem = read_problem(operation, a, b, c, d);
    Preferences preferences = read_preferences(preference);
    count(&LibraryCounts::matmul_searches);
    *found = 0;
    std::fill_n(results, requested,
                cublasLtMatmulHeuristicResult_t{.state = CUBLAS_STATUS_NOT_SUPPORTED});
    // Asking for what does not exist is no bug, so neither of these is reported.
    if (!has_documented_types(problem)) {
      return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    if (obstacle(problem, preferences) == nullptr) {
      Algorithm algorithm = choose(problem, preferences);
      results[0] = {
          .workspaceSize = algorithm.workspace, .state = CUBLAS_STATUS_SUCCESS, .wavesCount = 1};
      std::memcpy(&results[0].algo, &algorithm, sizeof(algorithm));
      *found = 1;
    }
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              void const *alpha, void const *a, cublasLtMatrixLayout_t a_layout,
                              void const *b, cublasLtMatrixLayout_t b_layout, void const *beta,
                              void const *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              cublasLtMatmulAlgo_t const *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  return entry_point(__func__, [&] {
    handles().check(handle);
    Problem problem = read_problem(operation, a_layout, b_layout, c_layout, d_layout);
    Call call{.problem = problem,
              .algorithm = algorithm_for(problem, algorithm),
              .alpha = read_scale("alpha", alpha),
              .beta = read_scale("beta", beta),
              .a = problem.a.at(a),
              .b = problem.b.at(b),
              .c = problem.c.at(c),
              .d = problem.d.at(d),
              .workspace = workspace,
              .workspace_bytes = workspace_bytes};
    check_workspace(call);
    check_operands(call);
    count(&LibraryCounts::matmuls);
    count(&LibraryCounts::tf32_matmuls, problem.tf32());
    count(&LibraryCounts::bias_matmuls, problem.has_bias);
    count(&LibraryCounts::rounding_matmuls, call.algorithm.rounds_partial_sums != 0);
    enqueue(stream, [call] { compute(call); });
    return CUBLAS_STATUS_SUCCESS;
  });
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
