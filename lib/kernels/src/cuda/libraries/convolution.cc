#include "cuda/libraries/convolution.h"

#include "cuda/copy.h"
#include "cuda/libraries/alignment.h"
#include "dispatch/setup.h"
#include "plait/op-attrs/format.h"

namespace plait::cuda {
namespace {

/// Of the input, the weight and the output.
constexpr std::array<int64_t, 3> tensor_ids{1, 2, 3};

/// What cuDNN calls the parts of a pass.
struct PassNames {
  std::string_view label;
  cudnnBackendDescriptorType_t operation;
  std::array<cudnnBackendAttributeName_t, 3> tensors;
  cudnnBackendAttributeName_t geometry;
  cudnnBackendAttributeName_t alpha;
  cudnnBackendAttributeName_t beta;
};

constexpr std::array pass_names{
    PassNames{"output",
              CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
               CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
               CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    PassNames{"input's gradient",
              CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    PassNames{"weight's gradient",
              CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA}};

Descriptor describe_tensor(TensorShape const &shape, int64_t id, uint32_t alignment) {
  cudnnDataType_t const type = shape.dtype == DType::float16    ? CUDNN_DATA_HALF
                               : shape.dtype == DType::bfloat16 ? CUDNN_DATA_BFLOAT16
                                                                : CUDNN_DATA_FLOAT;
  Descriptor tensor{CUDNN_BACKEND_TENSOR_DESCRIPTOR};
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type);
  tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape.dims);
  tensor.set(CUDNN_ATTR_TENSOR_STRIDES, strides_of(shape.dims, DimOrder::channels_last(4)));
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id);
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{alignment});
  tensor.finalize();
  return tensor;
}

/// cuDNN works out the groups from the numbers of channels.
Descriptor describe_geometry(Conv2dAttrs const &attrs) {
  Descriptor geometry{CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR};
  geometry.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  geometry.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION);
  geometry.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{2});
  geometry.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, attrs.padding);
  geometry.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, attrs.padding);
  geometry.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, attrs.dilation);
  geometry.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, attrs.stride);
  geometry.finalize();
  return geometry;
}

Descriptor describe_pass(PassNames const &names, bool adds, Conv2dAttrs const &attrs,
                         Convolution::Tensors const &tensors, uint32_t alignment) {
  Descriptor operation{names.operation};
  std::array const shapes{tensors.input.shape, tensors.weight.shape, tensors.output.shape};
  for (size_t i = 0; i < shapes.size(); ++i) {
    operation.set(names.tensors[i], describe_tensor(shapes[i], tensor_ids[i], alignment));
  }
  operation.set(names.geometry, describe_geometry(attrs));
  operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F);
  operation.set(names.beta, CUDNN_TYPE_FLOAT, adds ? 1.0F : 0.0F);
  operation.finalize();
  return operation;
}

} // namespace

Convolution::Convolution(Dnn const &dnn, Pass pass, bool adds, Conv2dAttrs const &attrs,
                         KernelSetup const &setup)
    : dnn_(dnn), pass_(pass), adds_(adds), attrs_(attrs) {
  Tensors const largest{{.shape = setup.inputs[0].shape},
                        {.shape = setup.weights[0].shape},
                        {.shape = setup.outputs[0].shape}};
  if (largest.input.size() == 0) {
    return;
  }
  // Many good plans keep a rearranged copy of each tensor.
  constexpr int64_t spare = int64_t{64} << 20;
  int64_t const tensors = operand_bytes(setup);
  workspace_bytes_ = spare + 2 * tensors;
  workspace_bytes_ = plan_for(largest)->plan.workspace_bytes;
  if (has_variable_sizes(setup)) {
    // The best plan for a shorter input may need more.
    workspace_bytes_ += workspace_bytes_ / 2 + std::min(2 * tensors, spare / 4);
  }
}

std::shared_ptr<Convolution::Plan const> Convolution::plan_for(Tensors const &tensors) const {
  uint32_t const alignment =
      common_alignment(16, tensors.input.data, tensors.weight.data, tensors.output.data);
  auto const matches = [&](Plan const &plan) {
    return plan.input == tensors.input.dims() && plan.alignment == alignment;
  };
  return plans_.find(matches, [&] {
    PassNames const &names = pass_names.at(static_cast<size_t>(pass_));
    std::optional<DnnPlan> plan =
        dnn_.plan(describe_pass(names, adds_, attrs_, tensors, alignment),
                  tensors.input.dtype() == DType::float32, workspace_bytes_);
    require<Unsupported>(plan.has_value(),
                         "cuDNN has no plan for the {}, with input {} and weight {}", names.label,
                         tensors.input.shape, tensors.weight.shape);
    return Plan{tensors.input.dims(), alignment, std::move(*plan)};
  });
}

void Convolution::operator()(Stream stream, Tensors const &tensors, void *workspace) const {
  auto const memory = [](ConstTensorView const &view) { return const_cast<void *>(view.data); };
  if (tensors.input.size() == 0) {
    // The windows hold only padding, and cuDNN takes no empty tensor.
    if (pass_ != Pass::input_gradient && !adds_) {
      ConstTensorView const &result = pass_ == Pass::forward ? tensors.output : tensors.weight;
      fill(stream, {memory(result), result.shape}, 0);
    }
    return;
  }
  dnn_.run(stream, plan_for(tensors)->plan, tensor_ids,
           std::array{memory(tensors.input), memory(tensors.weight), memory(tensors.output)},
           workspace);
}

} // namespace plait::cuda
