#include "support/cuda/libraries/cudnn_record.h"

#include "support/cuda/libraries/stand_in.h"

#include <algorithm>

namespace plait::emulator::libraries {
namespace {

/// The names that one kind of operation has for the same six things.
struct OperationNames {
  cudnnBackendDescriptorType_t type;
  Direction direction;
  cudnnBackendAttributeName_t alpha, beta, settings, x, w, y;
};

constexpr OperationNames operation_names[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, Direction::forward,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, Direction::backward_data,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, Direction::backward_filter,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
};

void require_modelled(bool modelled, char const *what) {
  refuse_unless(modelled, CUDNN_STATUS_NOT_SUPPORTED, "the stand-in computes only ", what);
}

template <class Value>
Value const &attribute(std::map<cudnnBackendAttributeName_t, Value> const &values,
                       cudnnBackendAttributeName_t name) {
  auto found = values.find(name);
  refuse_unless(found != values.end(), CUDNN_STATUS_BAD_PARAM, "the required attribute ", name,
                " was never set");
  return found->second;
}

template <size_t Count>
std::array<int64_t, Count> integers(Record const &record, cudnnBackendAttributeName_t name) {
  std::vector<int64_t> const &values = attribute(record.integers, name);
  require_modelled(values.size() == Count, "two-dimensional convolutions of 4-d tensors");
  std::array<int64_t, Count> result{};
  std::ranges::copy(values, result.begin());
  return result;
}

int64_t integer(Record const &record, cudnnBackendAttributeName_t name) {
  return integers<1>(record, name)[0];
}

Element element_of(Record const &tensor) {
  int64_t type = integer(tensor, CUDNN_ATTR_TENSOR_DATA_TYPE);
  require_modelled(type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF ||
                       type == CUDNN_DATA_BFLOAT16,
                   "with float, half and bfloat16");
  return type == CUDNN_DATA_FLOAT  ? Element::f32
         : type == CUDNN_DATA_HALF ? Element::f16
                                   : Element::bf16;
}

Strided bind_tensor(char const *name, Record const &tensor, Record const &pack) {
  std::vector<int64_t> const &ids = attribute(pack.integers, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  int64_t id = integer(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID);
  auto entries = std::ranges::count(ids, id);
  refuse_unless(entries == 1, CUDNN_STATUS_BAD_PARAM, "the variant pack has ", entries,
                " entries for ", name, ", whose id is ", id);
  void *data = attribute(pack.pointers, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
                   .at(std::ranges::find(ids, id) - ids.begin());
  refuse_unless(data != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, name, " is null");
  int64_t alignment = integer(tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
  refuse_unless(is_aligned(data, alignment), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, name,
                " lacks the alignment of ", alignment, " bytes that its descriptor declares");
  return {data, element_of(tensor), integers<4>(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS),
          integers<4>(tensor, CUDNN_ATTR_TENSOR_STRIDES)};
}

} // namespace

Convolution bind_convolution(Record const &plan, Record const &pack) {
  require_modelled(plan.operations.size() == 1, "graphs of one operation");
  Record const &operation = *plan.operations[0];
  auto const *names = std::ranges::find(operation_names, operation.type, &OperationNames::type);
  require_modelled(names != std::end(operation_names), "convolutions");
  Record const &settings = *attribute(operation.parts, names->settings);
  require_modelled(integer(settings, CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT,
                   "sums in float");
  return {
      .direction = names->direction,
      .x = bind_tensor("x", *attribute(operation.parts, names->x), pack),
      .w = bind_tensor("w", *attribute(operation.parts, names->w), pack),
      .y = bind_tensor("y", *attribute(operation.parts, names->y), pack),
      .stride = integers<2>(settings, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
      .dilation = integers<2>(settings, CUDNN_ATTR_CONVOLUTION_DILATIONS),
      .padding = integers<2>(settings, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
      .flips_filter = integer(settings, CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CONVOLUTION,
      .alpha = attribute(operation.reals, names->alpha),
      .beta = attribute(operation.reals, names->beta),
  };
}

void *workspace_of(Record const &pack) {
  auto found = pack.pointers.find(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  return found == pack.pointers.end() ? nullptr : found->second.at(0);
}

} // namespace plait::emulator::libraries
