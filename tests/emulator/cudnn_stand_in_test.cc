#include "fixtures.h"
#include "support/cuda/libraries/counts.h"
#include "support/cuda/libraries/test_array.h"

#include <cudnn_graph.h>

#include <algorithm>
#include <cmath>
#include <numeric>

using namespace plait::emulator::test;
using plait::emulator::library_counts;

namespace {

using Floats = std::vector<float>;
using Sizes = std::vector<int64_t>;
using Descriptor = cudnnBackendDescriptor_t;
using Name = cudnnBackendAttributeName_t;

constexpr auto tensor_core = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
constexpr auto nondeterministic = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;

/// A kind of operation numbers its attributes in a row: alpha, beta, settings, w, x and y.
struct Direction {
  cudnnBackendDescriptorType_t type;
  Name alpha;
};

constexpr Direction forward{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA};
constexpr Direction backward_data{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA};
constexpr Direction backward_filter{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA};

template <class T>
void set(Descriptor descriptor, Name name, cudnnBackendAttributeType_t type,
         std::vector<T> const &values) {
  REQUIRE(cudnnBackendSetAttribute(descriptor, name, type, std::ssize(values),
                                   static_cast<void const *>(values.data())) == 0);
}

void set(Descriptor descriptor, Name name, Sizes const &values) {
  set(descriptor, name, CUDNN_TYPE_INT64, values);
}

void attach(Descriptor whole, Name name, Descriptor part) {
  set<Descriptor>(whole, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {part});
}

/// Fills `values`, and cuts it to as many as the attribute has.
template <class T>
std::vector<T> get(Descriptor descriptor, Name name, cudnnBackendAttributeType_t type,
                   std::vector<T> values) {
  int64_t size = 0;
  REQUIRE(cudnnBackendGetAttribute(descriptor, name, type, std::ssize(values), &size,
                                   static_cast<void *>(values.data())) == 0);
  values.resize(size);
  return values;
}

Descriptor finalize(Descriptor descriptor) {
  REQUIRE(cudnnBackendFinalize(descriptor) == CUDNN_STATUS_SUCCESS);
  return descriptor;
}

struct Problem {
  Sizes x = {1, 1, 3, 3};
  Sizes w = {1, 1, 2, 2};
  Sizes y = {1, 1, 2, 2};
  Sizes stride = {1, 1};
  Sizes dilation = {1, 1};
  Sizes before = {0, 0};
  Sizes after = {0, 0};
  bool channels_last = false;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  cudnnDataType_t w_type = type;
  cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  float alpha = 1;
  float beta = 0;
};

/// Calls cuDNN as a program would, and owns what that makes.
struct Caller {
  cudnnHandle_t handle = nullptr;
  std::vector<Descriptor> descriptors;
  Sizes ids = {1, 2, 3};

  Caller() { REQUIRE(cudnnCreate(&handle) == CUDNN_STATUS_SUCCESS); }
  Caller(Caller const &) = delete;
  ~Caller() {
    std::ranges::for_each(descriptors, cudnnBackendDestroyDescriptor);
    cudnnDestroy(handle);
  }

  Descriptor create(cudnnBackendDescriptorType_t type) {
    REQUIRE(cudnnBackendCreateDescriptor(type, &descriptors.emplace_back()) == 0);
    return descriptors.back();
  }

  Descriptor tensor(int64_t id, Sizes const &dims, cudnnDataType_t type, bool channels_last) {
    int64_t image = dims[1] * dims[2] * dims[3];
    Descriptor made = create(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(made, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{type});
    set(made, CUDNN_ATTR_TENSOR_DIMENSIONS, dims);
    set(made, CUDNN_ATTR_TENSOR_STRIDES,
        channels_last ? Sizes{image, 1, dims[3] * dims[1], dims[1]}
                      : Sizes{image, dims[2] * dims[3], dims[3], 1});
    set(made, CUDNN_ATTR_TENSOR_UNIQUE_ID, {id});
    set(made, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16});
    return finalize(made);
  }

  /// Not yet finalized.
  Descriptor operation(Direction direction, Problem const &p) {
    Descriptor settings = create(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(settings, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
        std::vector{CUDNN_DATA_FLOAT});
    set(settings, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
        std::vector{p.mode});
    set(settings, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2});
    set(settings, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, p.stride);
    set(settings, CUDNN_ATTR_CONVOLUTION_DILATIONS, p.dilation);
    set(settings, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, p.before);
    set(settings, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, p.after);

    Descriptor made = create(direction.type);
    auto name = [&](int position) { return static_cast<Name>(direction.alpha + position); };
    set(made, name(0), CUDNN_TYPE_FLOAT, std::vector{p.alpha});
    set(made, name(1), CUDNN_TYPE_FLOAT, std::vector{p.beta});
    attach(made, name(2), finalize(settings));
    attach(made, name(3), tensor(2, p.w, p.w_type, p.channels_last));
    attach(made, name(4), tensor(1, p.x, p.type, p.channels_last));
    attach(made, name(5), tensor(3, p.y, p.type, p.channels_last));
    return made;
  }

  /// Those of mode A, then those of the fallback.
  std::vector<Descriptor> configs(Direction direction, Problem const &problem) {
    Descriptor graph = create(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    attach(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, finalize(operation(direction, problem)));
    set(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle});
    finalize(graph);
    std::vector<Descriptor> all;
    for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      Descriptor heuristic = create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
      attach(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
      set(heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, std::vector{mode});
      std::vector<Descriptor> room(40);
      std::ranges::generate(room, [&] { return create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR); });
      room = get(finalize(heuristic), CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                 room);
      all.insert(all.end(), room.begin(), room.end());
    }
    return all;
  }

  /// The first plan whose engine has exactly the `wanted` ones of the notes that change results.
  Descriptor plan(Direction direction, Problem const &problem,
                  std::vector<cudnnBackendNumericalNote_t> const &wanted = {}) {
    std::vector<Descriptor> all = configs(direction, problem);
    auto config = std::ranges::find_if(all, [&](Descriptor candidate) {
      Descriptor engine = get(candidate, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                              std::vector{create(CUDNN_BACKEND_ENGINE_DESCRIPTOR)})[0];
      auto notes = get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                       std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
      std::erase(notes, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP);
      return notes == wanted;
    });
    REQUIRE((config != all.end()));
    Descriptor made = create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    set(made, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle});
    attach(made, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, *config);
    return finalize(made);
  }

  cudnnStatus_t execute(Descriptor plan, std::vector<void *> const &x_w_y, void *workspace) {
    Descriptor pack = create(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids);
    set(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, x_w_y);
    set(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, std::vector{workspace});
    return cudnnBackendExecute(handle, plan, finalize(pack));
  }
};

size_t workspace_bytes(Descriptor plan) {
  return get(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, Sizes(1))[0];
}

/// The tensor that `direction` writes, given all three beforehand.
template <class T = float>
std::vector<T> convolve(Direction direction, Problem const &problem, std::vector<T> const &x,
                        std::vector<T> const &w, std::vector<T> const &y,
                        std::vector<cudnnBackendNumericalNote_t> const &notes = {}) {
  Caller caller;
  Descriptor plan = caller.plan(direction, problem, notes);
  std::vector<uint8_t> scribbled(workspace_bytes(plan), 0xff);
  Array<uint8_t> workspace(std::vector<uint8_t>(scribbled.size() + 1));
  Array<T> tensors[] = {Array(x), Array(w), Array(y)};
  REQUIRE(caller.execute(plan, {tensors[0].data(), tensors[1].data(), tensors[2].data()},
                         workspace.data()) == CUDNN_STATUS_SUCCESS);
  scribbled.push_back(0);
  CHECK(workspace.read() == scribbled);
  return tensors[direction.type == forward.type         ? 2
                 : direction.type == backward_data.type ? 0
                                                        : 1]
      .read();
}

Floats const image = {1, 2, 3, 4, 5, 6, 7, 8, 9};
Floats const digits = {1000, 100, 10, 1}; // A result spells the pixels under this filter.
Floats const unset(4, NAN);

/// With enough channels for the heuristics to offer every kind of engine.
Problem const wide{
    .x = {2, 64, 6, 6}, .w = {64, 64, 3, 3}, .y = {2, 64, 4, 4}, .channels_last = true};

Floats filled(Sizes const &dims, float value) {
  return Floats(dims[0] * dims[1] * dims[2] * dims[3], value);
}

} // namespace

TEST_SUITE_BEGIN("cudnn");

TEST_CASE("a forward convolution follows its settings") {
  int64_t plans = library_counts().cudnn_plans;
  CHECK(convolve(forward, {}, image, digits, unset) == Floats{1245, 2356, 4578, 5689});
  CHECK(library_counts().cudnn_plans == plans + 1);

  CHECK(convolve(forward, {.mode = CUDNN_CONVOLUTION}, image, digits, unset) ==
        Floats{5421, 6532, 8754, 9865});
  CHECK(convolve(forward, {.stride = {2, 2}, .before = {1, 0}, .after = {0, 1}}, image, digits,
                 unset) == Floats{12, 30, 4578, 6090});
  CHECK(convolve(forward, {.y = {1, 1, 1, 2}, .dilation = {2, 1}}, image, digits, {NAN, NAN}) ==
        Floats{1278, 2389});
  CHECK(convolve(forward, {.y = {1, 1, 2, 1}, .stride = {1, 2}}, image, digits, {NAN, NAN}) ==
        Floats{1245, 4578});
  CHECK(convolve(forward, {.alpha = 2, .beta = -1}, image, digits, {1, 2, 3, 4}) ==
        Floats{2489, 4710, 9153, 11374});
}

TEST_CASE("channels and groups follow the strides") {
  // Two pixels, 1 2 3 4 and 5 6 7 8, in two groups.
  Problem problem{.x = {1, 4, 1, 2}, .w = {2, 2, 1, 1}, .y = {1, 2, 1, 2}};
  CHECK(convolve(forward, problem, {1, 5, 2, 6, 3, 7, 4, 8}, digits, unset) ==
        Floats{1200, 5600, 34, 78});
  problem.channels_last = true;
  CHECK(convolve(forward, problem, {1, 2, 3, 4, 5, 6, 7, 8}, digits, unset) ==
        Floats{1200, 34, 5600, 78});
}

TEST_CASE("the backward convolutions give the gradients") {
  CHECK(convolve(backward_data, {}, Floats(9, NAN), digits, {1, 2, 3, 4}) ==
        Floats{1000, 2100, 200, 3010, 4321, 402, 30, 43, 4});
  CHECK(convolve(backward_filter, {.beta = 1}, image, {1, 1, 1, 1}, digits) ==
        Floats{1246, 2357, 4579, 5690});
}

TEST_CASE("the three convolutions are adjoint over groups and blocks of pixels") {
  Problem const problem{.x = {3, 6, 21, 14},
                        .w = {10, 3, 3, 2},
                        .y = {3, 10, 11, 13},
                        .stride = {2, 1},
                        .dilation = {1, 3},
                        .before = {1, 1},
                        .after = {1, 1},
                        .channels_last = true};
  uint32_t state = 1;
  auto small_integers = [&](Sizes const &dims) {
    Floats values = filled(dims, 0);
    std::ranges::generate(values, [&] { return ((state = state * 69069 + 1) >> 16) % 7; });
    return values;
  };
  auto dot = [](Floats const &a, Floats const &b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  Floats x = small_integers(problem.x);
  Floats w = small_integers(problem.w);
  Floats y = small_integers(problem.y);
  double expected = dot(y, convolve(forward, problem, x, w, y));
  CHECK(expected > 0);
  CHECK(dot(x, convolve(backward_data, problem, x, w, y)) == expected);
  CHECK(dot(w, convolve(backward_filter, problem, x, w, y)) == expected);
}

TEST_CASE("16-bit convolutions are summed in float") {
  // 2048 + 1 + 1 in float16 and 256 + 1 + 1 in bfloat16: either sum would stall in its own type.
  auto sum = [](cudnnDataType_t type, uint16_t large, uint16_t one) {
    return convolve<uint16_t>(forward, {.x = {1, 1, 2, 2}, .y = {1, 1, 1, 1}, .type = type},
                              {large, one, one, 0}, {one, one, one, one}, {0})[0];
  };
  CHECK(sum(CUDNN_DATA_HALF, 0x6800, 0x3c00) == 0x6801);
  CHECK(sum(CUDNN_DATA_BFLOAT16, 0x4380, 0x3f80) == 0x4381);
}

TEST_CASE("tensor cores round the operands of a float convolution") {
  Floats x = filled(wide.x, 4097);
  Floats w = filled(wide.w, 1);
  Floats y = filled(wide.y, NAN);
  int64_t before = library_counts().tf32_convolutions;
  CHECK(convolve(forward, wide, x, w, y) == filled(wide.y, 4097 * 576));
  CHECK(convolve(forward, wide, x, w, y, {tensor_core}) == filled(wide.y, 4096 * 576));
  CHECK(library_counts().tf32_convolutions == before + 1);
}

TEST_CASE("the real cuDNN judges shapes and types") {
  Caller caller;
  CHECK(cudnnBackendFinalize(caller.operation(forward, {.y = {1, 1, 3, 3}})) ==
        CUDNN_STATUS_BAD_PARAM);
  CHECK(!caller.configs(backward_filter, {.type = CUDNN_DATA_HALF}).empty());
  CHECK(caller.configs(backward_filter, {.type = CUDNN_DATA_HALF, .w_type = CUDNN_DATA_FLOAT})
            .empty());
}

TEST_CASE("a convolution runs on its handle's stream") {
  Caller caller;
  Descriptor plan = caller.plan(forward, {});
  Array<float> x(image);
  Array<float> w(digits);
  Array<float> y{0, 0, 0, 0};
  Array<uint8_t> workspace(std::vector<uint8_t>(workspace_bytes(plan) + 1));
  cudaStream_t stream = nullptr;
  cudaStream_t given = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  REQUIRE(cudnnSetStream(caller.handle, stream) == CUDNN_STATUS_SUCCESS);
  REQUIRE(cudnnGetStream(caller.handle, &given) == CUDNN_STATUS_SUCCESS);
  CHECK(given == stream);

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK(caller.execute(plan, {x.data(), w.data(), y.data()}, workspace.data()) == 0);
  REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  CHECK(y.read() == Floats(4, 0));
  REQUIRE(cudaGraphInstantiate(&replay, graph, 0) == cudaSuccess);
  REQUIRE(cudaGraphLaunch(replay, stream) == cudaSuccess);
  CHECK(y.read() == Floats{1245, 2356, 4578, 5689});
  cudaGraphExecDestroy(replay);
  cudaGraphDestroy(graph);
  cudaStreamDestroy(stream);
}

TEST_CASE("misuses of a convolution are refused") {
  Caller caller;
  Descriptor plan = caller.plan(forward, wide);
  size_t bytes = workspace_bytes(plan);
  REQUIRE(bytes > 16);
  Array<float> x(filled(wide.x, 1));
  Array<float> w(filled(wide.w, 1));
  Array<float> y(filled(wide.y, 1));
  Array<uint8_t> memory{std::vector<uint8_t>(bytes)};
  std::vector<void *> pointers = {x.data(), w.data(), y.data()};
  void *workspace = memory.data();
  auto refused = [&](char const *words) {
    CHECK(caller.execute(plan, pointers, workspace) != CUDNN_STATUS_SUCCESS);
    CHECK(contains(only_report(), words));
  };

  SUBCASE("less alignment than was declared") {
    pointers[1] = w.data() + 1;
    refused("w lacks the alignment of 16 bytes");
  }
  SUBCASE("a tensor missing from the pack") {
    caller.ids = {1, 2, 4};
    refused("0 entries for y");
  }
  SUBCASE("a result on top of an input") {
    pointers[2] = x.data() + 4;
    refused("the result overlaps x");
  }
  SUBCASE("no workspace") {
    workspace = nullptr;
    refused("but has none");
  }
  SUBCASE("a misaligned workspace") {
    workspace = memory.data() + 8;
    refused("the workspace is not aligned");
  }
  SUBCASE("an operand in the workspace") {
    pointers[0] = workspace;
    refused("the workspace overlaps x");
  }
  SUBCASE("a short workspace") {
    Array<uint8_t> shorter{std::vector<uint8_t>(bytes - 1)};
    CHECK(caller.execute(plan, pointers, shorter.data()) == CUDNN_STATUS_SUCCESS);
    CHECK(contains(only_report(), "out of bounds"));
  }
  SUBCASE("a nondeterministic engine") {
    plan = caller.plan(backward_filter, wide, {nondeterministic});
    Array<uint8_t> enough{std::vector<uint8_t>(workspace_bytes(plan) + 1)};
    workspace = enough.data();
    refused("nondeterministic");
  }
  SUBCASE("an unfinished plan") {
    plan = caller.create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    refused("expected a finalized plan");
    CHECK(cudnnBackendFinalize(plan) == CUDNN_STATUS_BAD_PARAM);
    CHECK(contains(only_report(), "needs a handle"));
  }
  SUBCASE("the handle of another device") {
    REQUIRE(cudaSetDevice(1) == cudaSuccess);
    refused("belongs to device 0");
    REQUIRE(cudaSetDevice(0) == cudaSuccess);
  }
}

TEST_SUITE_END();
