#include "common/ops.h"

namespace plait::common {
namespace {

/// Calls `body(i, place)` with the place in `whole` of each piece that is not empty.
template <class Void, class Pieces, class Body>
void for_pieces(BasicTensorView<Void> const &whole, int dim, Pieces const &pieces,
                Body const &body) {
  Strided<Void> place = strided(whole);
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].size() > 0) {
      body(i, place);
      place.data = advanced(place.data, pieces[i].dims()[dim] * place.strides[dim], place.dtype);
    }
  }
}

class Concat final : public Kernel {
public:
  Concat(ConcatAttrs const &attrs, Backend const &backend, KernelSetup const &setup)
      : Kernel(setup),
        backend_(backend),
        dim_(resolve_dim(attrs.dim, setup.inputs[0].shape.rank())),
        modes_(setup.inputs.size()) {
    std::ranges::transform(setup.inputs, modes_.begin(), &OperandSetup::gradient);
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    for_pieces(tensors.outputs[0], dim_, tensors.inputs, [&](size_t i, auto const &place) {
      backend_.copy_box(context.stream, tensors.inputs[i].dims(), strided(tensors.inputs[i]), place,
                        GradientMode::overwrite);
    });
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    for_pieces(tensors.output_gradients[0], dim_, tensors.forward.inputs,
               [&](size_t i, auto const &place) {
                 if (TensorView const &gradient = tensors.input_gradients[i]; modes_[i]) {
                   backend_.copy_box(context.stream, gradient.dims(), place, strided(gradient),
                                     *modes_[i]);
                 }
               });
  }

private:
  Backend const &backend_;
  int dim_;
  std::vector<std::optional<GradientMode>> modes_;
};

class Split final : public Kernel {
public:
  Split(SplitAttrs const &attrs, Backend const &backend, KernelSetup const &setup)
      : Kernel(setup),
        backend_(backend),
        dim_(resolve_dim(attrs.dim, setup.inputs[0].shape.rank())),
        mode_(setup.inputs[0].gradient.value_or(GradientMode::overwrite)) {}

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    for_pieces(tensors.inputs[0], dim_, tensors.outputs, [&](size_t i, auto const &place) {
      backend_.copy_box(context.stream, tensors.outputs[i].dims(), place,
                        strided(tensors.outputs[i]), GradientMode::overwrite);
    });
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    std::span<ConstTensorView const> const pieces = tensors.output_gradients;
    for_pieces(tensors.input_gradients[0], dim_, pieces, [&](size_t i, auto const &place) {
      backend_.copy_box(context.stream, pieces[i].dims(), strided(pieces[i]), place, mode_);
    });
  }

private:
  Backend const &backend_;
  int dim_;
  GradientMode mode_;
};

} // namespace

KernelPtr make_kernel(ConcatAttrs const &attrs, Backend const &backend, KernelSetup &setup) {
  return std::make_unique<Concat>(attrs, backend, setup);
}

KernelPtr make_kernel(SplitAttrs const &attrs, Backend const &backend, KernelSetup &setup) {
  return std::make_unique<Split>(attrs, backend, setup);
}

} // namespace plait::common
