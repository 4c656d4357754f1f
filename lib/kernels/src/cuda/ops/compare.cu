#include "common/comparison.h"
#include "cuda/copy.h"
#include "cuda/device/elements.cuh"
#include "cuda/device/flags.cuh"
#include "cuda/device/walk.cuh"
#include "cuda/ops.h"

namespace plait::cuda {
namespace {

// Each compares `a` with `b`, or with `number` if that is null.

PLAIT_KERNEL compare_floats(__grid_constant__ Walk<3> const walk, Outcomes outcomes, Source a,
                            Source b, float number, uint8_t *results) {
  for (int64_t const item : walk.own()) {
    auto const [at, in_a, in_b] = walk[item];
    write_flags(results, at,
                each([&](float x, float y) { return outcomes(x, y) ? 1.0F : 0.0F; }, a[in_a],
                     b ? b[in_b] : splat(number)));
  }
}

template <class Number>
PLAIT_KERNEL compare_integers(__grid_constant__ Walk<3> const walk, Outcomes outcomes, Source a,
                              Source b, Number number, uint8_t *results) {
  auto const read = [](Source from, PackAt at) {
    return static_cast<Number>(integer_of(read_bits(from.data, from.dtype, at.index), from.dtype));
  };
  for (int64_t const item : walk.own()) {
    auto const [at, in_a, in_b] = walk[item];
    results[at.index] = outcomes(read(a, in_a), b ? read(b, in_b) : number) ? 1 : 0;
  }
}

template <class Number>
class Compare final : public Kernel {
public:
  Compare(Comparison comparison, Number number, KernelSetup const &setup)
      : Kernel(setup), outcomes_(comparison), number_(number), modes_(setup.inputs) {}

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    ConstTensorView const other = tensors.inputs.size() > 1 ? tensors.inputs[1] : ConstTensorView{};
    auto const queue = [&](auto kernel, int item_size) {
      Walk<3> const walk{broadcast_loop(tensors.outputs[0], tensors.inputs[0], other), item_size};
      launch(kernel, walk.grid(), context.stream, walk, outcomes_, Source{tensors.inputs[0]},
             Source{other}, number_, static_cast<uint8_t *>(tensors.outputs[0].data));
    };
    if constexpr (std::is_same_v<Number, float>) {
      queue(compare_floats, pack_size);
    } else {
      queue(compare_integers<Number>, 1);
    }
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    for (size_t i = 0; i < tensors.input_gradients.size(); ++i) {
      clear_unless_added(context.stream, tensors.input_gradients[i], modes_[i]);
    }
  }

private:
  Outcomes outcomes_;
  Number number_;
  GradientModes modes_;
};

KernelPtr make_comparison(Comparison comparison, double other, KernelSetup const &setup) {
  return with_comparable(other, setup.inputs[0].shape.dtype,
                         [&]<class Number>(Number number) -> KernelPtr {
                           return std::make_unique<Compare<Number>>(comparison, number, setup);
                         });
}

} // namespace

KernelPtr make_kernel(CompareAttrs const &attrs, Gpu const &, KernelSetup &setup) {
  return make_comparison(attrs.op, 0, setup);
}

KernelPtr make_kernel(CompareScalarAttrs const &attrs, Gpu const &, KernelSetup &setup) {
  return make_comparison(static_cast<Comparison>(attrs.op), attrs.other, setup);
}

} // namespace plait::cuda
