#include "kernels/harness/call.h"
#include "kernels/harness/expected.h"
#include "kernels/harness/variations.h"
#include "plait/kernels/custom_kernel.h"
#include "support/errors.h"

namespace plait::test {
namespace {

/// gain * input * weight, with a weight for each position in the last dimension.
class Scale : public CustomOp {
public:
  std::string_view name() const override { return "scale"; }
  OpInfo info() const override { return {}; }
  std::vector<FieldSchema> schema() const override { return {{"gain", "float", false, 1.0}}; }

  OpSignature infer(Attributes const &, Operands inputs) const override {
    TensorShape const &input = inputs[0].shape;
    return {.weights = {{"weight", {{input.dims.back()}, input.dtype}, ConstantInitializer{1}}},
            .outputs = {{"output", input}}};
  }
};

/// It knows only row-major float32, and how to overwrite a gradient.
class ScaleKernel final : public Kernel {
public:
  ScaleKernel(KernelSetup const &setup, double gain)
      : Kernel(setup),
        gain_(static_cast<float>(gain)),
        wants_input_(setup.inputs[0].gradient.has_value()),
        wants_weight_(setup.weights[0].gradient.has_value()) {
    needs.backward_reads_input[0] = true;
  }

  void forward(CallContext const &, ForwardTensors const &tensors) const override {
    scale(tensors.inputs[0], tensors.weights[0], tensors.outputs[0]);
  }

  void backward(CallContext const &, BackwardTensors const &tensors) const override {
    if (wants_input_) {
      scale(tensors.output_gradients[0], tensors.forward.weights[0], tensors.input_gradients[0]);
    }
    if (wants_weight_) {
      auto const x = tensors.forward.inputs[0].elements<float>();
      auto const dy = tensors.output_gradients[0].elements<float>();
      auto const dw = tensors.weight_gradients[0].elements<float>();
      std::ranges::fill(dw, 0);
      for (size_t i = 0; i < x.size(); ++i) {
        dw[i % dw.size()] += gain_ * x[i] * dy[i];
      }
    }
  }

private:
  void scale(ConstTensorView const &from, ConstTensorView const &weight,
             TensorView const &to) const {
    auto const x = from.elements<float>();
    auto const w = weight.elements<float>();
    auto const y = to.elements<float>();
    for (size_t i = 0; i < x.size(); ++i) {
      y[i] = gain_ * x[i] * w[i % w.size()];
    }
  }

  float gain_;
  bool wants_input_;
  bool wants_weight_;
};

class RunnableScale final : public Scale, public CustomKernels {
public:
  explicit RunnableScale(DeviceKind kind) : kind_(kind) {}

  std::unique_ptr<Kernel> make_kernel(Device const &device, Attributes const &attributes,
                                      KernelSetup &setup) const override {
    if (device.id().kind != kind_) {
      return nullptr;
    }
    use_plain_floats(setup);
    return std::make_unique<ScaleKernel>(setup, std::get<double>(attributes[0].value));
  }

private:
  DeviceKind kind_;
};

void reference(OpAttrs const &, ReferenceCall const &call) {
  for_each_index(call.inputs[0].dims, [&](Dims const &index, int64_t position) {
    call.outputs[0][position] = 3 * call.inputs[0][position] * call.weights[0][index.back()];
  });
}

TEST_CASE("a custom kernel for plain floats serves every dtype, order and gradient mode") {
  Case const of{CustomAttrs{std::make_shared<RunnableScale>(DeviceKind::cpu), {{"gain", 3.0}}},
                {floats(2, 3, 4, 5)}};
  for (Variation const &variation : variations()) {
    INFO("variation: ", variation.name);
    Case const run = variation.sizes == Sizes::empty_batch ? *resized(of, 0, 0) : of;
    Expected const expected{reference, make_problem(run, variation.dtype, variation.mode), 1};
    KernelSetup const setup =
        setup_for(variation, expected.problem(), *bounds_for(variation.sizes, of));
    expected.check(run_checked(Device::cpu(variation.threads), setup, expected.problem(),
                               variation.misaligned, expected.prior_gradients()),
                   setup);
  }
}

TEST_CASE("a custom operator without a kernel is refused by name") {
  auto const check_refused = [](std::shared_ptr<CustomOp const> const &op, std::string_view cause) {
    Problem const problem = make_problem({CustomAttrs{op}, {floats(2, 3)}});
    check_error<Unsupported>([&] { init_kernel(Device::cpu(1), problem.attrs, setup_of(problem)); },
                             "scale: ", cause);
  };
  check_refused(std::make_shared<Scale>(), "derive from CustomKernels");
  check_refused(std::make_shared<RunnableScale>(DeviceKind::cuda), "no kernel for cpu");
}

} // namespace
} // namespace plait::test
