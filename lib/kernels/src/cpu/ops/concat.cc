#include "cpu/copy.h"
#include "cpu/ops.h"

namespace plait::cpu {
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
  Concat(ConcatAttrs const &attrs, Threads threads, KernelSetup const &setup)
      : Kernel(setup),
        threads_(threads),
        dim_(resolve_dim(attrs.dim, setup.inputs[0].shape.rank())),
        modes_(setup.inputs.size()) {
    std::ranges::transform(setup.inputs, modes_.begin(), &OperandSetup::gradient);
  }

  void forward(CallContext const &, ForwardTensors const &tensors) const override {
    for_pieces(tensors.outputs[0], dim_, tensors.inputs, [&](size_t i, auto const &place) {
      copy(threads_, tensors.inputs[i].dims(), strided(tensors.inputs[i]), place);
    });
  }

  void backward(CallContext const &, BackwardTensors const &tensors) const override {
    for_pieces(tensors.output_gradients[0], dim_, tensors.forward.inputs,
               [&](size_t i, auto const &place) {
                 if (TensorView const &gradient = tensors.input_gradients[i]; modes_[i]) {
                   copy(threads_, gradient.dims(), place, strided(gradient), *modes_[i]);
                 }
               });
  }

private:
  Threads threads_;
  int dim_;
  std::vector<std::optional<GradientMode>> modes_;
};

class Split final : public Kernel {
public:
  Split(SplitAttrs const &attrs, Threads threads, KernelSetup const &setup)
      : Kernel(setup),
        threads_(threads),
        dim_(resolve_dim(attrs.dim, setup.inputs[0].shape.rank())),
        mode_(setup.inputs[0].gradient.value_or(GradientMode::overwrite)) {}

  void forward(CallContext const &, ForwardTensors const &tensors) const override {
    for_pieces(tensors.inputs[0], dim_, tensors.outputs, [&](size_t i, auto const &place) {
      copy(threads_, tensors.outputs[i].dims(), place, strided(tensors.outputs[i]));
    });
  }

  void backward(CallContext const &, BackwardTensors const &tensors) const override {
    std::span<ConstTensorView const> const pieces = tensors.output_gradients;
    for_pieces(tensors.input_gradients[0], dim_, pieces, [&](size_t i, auto const &place) {
      copy(threads_, pieces[i].dims(), strided(pieces[i]), place, mode_);
    });
  }

private:
  Threads threads_;
  int dim_;
  GradientMode mode_;
};

} // namespace

KernelPtr make_kernel(ConcatAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return std::make_unique<Concat>(attrs, threads, setup);
}

KernelPtr make_kernel(SplitAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return std::make_unique<Split>(attrs, threads, setup);
}

} // namespace plait::cpu
