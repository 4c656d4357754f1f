#include "cuda/epilogue.h"
#include "cuda/libraries/convolution.h"
#include "cuda/ops.h"
#include "memory/scratch.h"

namespace plait::cuda {
namespace {

class Conv2d final : public Kernel {
  using Pass = Convolution::Pass;

public:
  Conv2d(Conv2dAttrs const &attrs, Dnn const &dnn, KernelSetup const &setup)
      : Kernel(setup),
        epilogue_(make_epilogue(attrs.activation, attrs.out_channels, setup, needs)),
        forward_(dnn, Pass::forward, attrs, setup),
        forward_scratch_(needs.forward_workspace, forward_.workspace_bytes()) {
    int64_t scratch = 0;
    if (setup.inputs[0].gradient) {
      scratch = by_input_.emplace(dnn, Pass::input_gradient, attrs, setup).workspace_bytes();
    }
    if (setup.weights[0].gradient) {
      scratch = std::max(
          scratch, by_weight_.emplace(dnn, Pass::weight_gradient, attrs, setup).workspace_bytes());
      needs.backward_reads_input[0] = true;
    }
    backward_scratch_ = {needs.backward_workspace, scratch};
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    forward_(context.stream,
             {tensors.inputs[0],
              tensors.weights[0],
              {Epilogue::product(tensors), tensors.outputs[0].shape}},
             forward_scratch_.in(context));
    epilogue_->forward(context.stream, tensors, tensors.weights.size() > 1);
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    ForwardTensors const &forward = tensors.forward;
    ConstTensorView const dz{epilogue_->backward(context, tensors), forward.outputs[0].shape};
    if (by_weight_) {
      (*by_weight_)(context.stream, {forward.inputs[0], tensors.weight_gradients[0], dz},
                    backward_scratch_.in(context));
    }
    if (by_input_) {
      (*by_input_)(context.stream, {tensors.input_gradients[0], forward.weights[0], dz},
                   backward_scratch_.in(context));
    }
  }

private:
  std::unique_ptr<Epilogue> epilogue_;
  Convolution forward_;
  std::optional<Convolution> by_input_;
  std::optional<Convolution> by_weight_;
  Scratch<> forward_scratch_;
  Scratch<> backward_scratch_;
};

} // namespace

KernelPtr make_kernel(Conv2dAttrs const &attrs, Gpu const &gpu, KernelSetup &setup) {
  // cuDNN takes one dtype and one order for all three tensors.
  DType const dtype = setup.inputs[0].shape.dtype;
  for (OperandSetup *const operand : {&setup.inputs.front(), &setup.weights.front()}) {
    operand->shape.dtype = dtype;
    operand->order = DimOrder::channels_last(4);
    operand->gradient_dtype.reset();
    if (operand->gradient) {
      operand->gradient = GradientMode::overwrite;
    }
  }
  return std::make_unique<Conv2d>(attrs, gpu.dnn(), setup);
}

} // namespace plait::cuda
