// Adds an operator from outside Plait, uses it in a graph, and trains the operator's own weight.

#include <cmath>
#include <cstdlib>
#include <memory>
#include <vector>

#include <fmt/core.h>

#include "plait/kernels/custom_kernel.h"
#include "plait/runtime/graph_json.h"
#include "plait/runtime/trainer.h"

using namespace plait;

namespace {

class PreluKernel final : public Kernel {
public:
  explicit PreluKernel(KernelSetup const &setup)
      : Kernel(setup),
        wants_dx_(setup.inputs[0].gradient.has_value()),
        wants_dslope_(setup.weights[0].gradient.has_value()) {
    needs.backward_reads_input[0] = true; // Otherwise its memory may be reused by then.
  }

  void forward(CallContext const &, ForwardTensors const &tensors) const override {
    auto const x = tensors.inputs[0].elements<float>();
    auto const y = tensors.outputs[0].elements<float>();
    float const slope = tensors.weights[0].elements<float>()[0];
    for (size_t i = 0; i < x.size(); ++i) {
      y[i] = x[i] > 0 ? x[i] : slope * x[i];
    }
  }

  void backward(CallContext const &, BackwardTensors const &tensors) const override {
    auto const x = tensors.forward.inputs[0].elements<float>();
    auto const dy = tensors.output_gradients[0].elements<float>();
    if (wants_dx_) {
      auto const dx = tensors.input_gradients[0].elements<float>();
      float const slope = tensors.forward.weights[0].elements<float>()[0];
      for (size_t i = 0; i < x.size(); ++i) {
        dx[i] = x[i] > 0 ? dy[i] : slope * dy[i];
      }
    }
    if (wants_dslope_) {
      float sum = 0;
      for (size_t i = 0; i < x.size(); ++i) {
        sum += x[i] > 0 ? 0 : x[i] * dy[i];
      }
      tensors.weight_gradients[0].elements<float>()[0] = sum;
    }
  }

private:
  bool wants_dx_;
  bool wants_dslope_;
};

/// CustomOp says what the operator is, and CustomKernels how it runs.
class Prelu final : public CustomOp, public CustomKernels {
public:
  std::string_view name() const override { return "prelu"; }

  OpInfo info() const override {
    return {.summary = "x above 0, and a learned slope times x elsewhere.",
            .order = OrderPreference::any};
  }

  std::vector<FieldSchema> schema() const override {
    return {{.name = "init", .type = "float", .default_value = 0.25}};
  }

  OpSignature infer(Attributes const &attributes, Operands inputs) const override {
    TensorShape const &input = inputs[0].shape;
    if (!is_floating(input.dtype)) {
      throw InvalidArgument("input must be floating, got " + to_string(input));
    }
    ConstantInitializer const slope{std::get<double>(attributes[0].value)};
    return {.weights = {{"weight", {{1}, DType::float32}, slope}}, .outputs = {{"output", input}}};
  }

  std::unique_ptr<Kernel> make_kernel(Device const &device, Attributes const &,
                                      KernelSetup &setup) const override {
    if (device.id().kind != DeviceKind::cpu) {
      return nullptr;
    }
    use_plain_floats(setup); // Plait converts other dtypes, and accumulates gradients.
    return std::make_unique<PreluKernel>(setup);
  }
};

constexpr std::string_view model = R"({
  "version": 1,
  "inputs": [{"name": "input", "dims": [32, 1], "dtype": "float32"}],
  "nodes": [
    {"name": "fc1", "op": "linear", "inputs": ["input"], "attrs": {"out_features": 1}},
    {"name": "bend", "op": "prelu", "inputs": ["fc1"], "attrs": {"init": 0}}
  ],
  "outputs": ["bend"]
})";

Array column(std::vector<float> const &values) {
  return {{{std::ssize(values), 1}}, std::as_bytes(std::span{values})};
}

} // namespace

int main() {
  register_op(std::make_shared<Prelu>());

  // The model can fit |x| only if the slope learns to be -1.
  std::vector<float> inputs;
  std::vector<float> targets;
  for (int i = -128; i < 128; ++i) {
    inputs.push_back(static_cast<float>(i) / 64);
    targets.push_back(std::abs(inputs.back()));
  }

  TrainConfig const config{
      .losses = {{.kind = LossKind::mse}}, .optimizer = AdamAttrs{.lr = 0.02}, .steps = 400};
  Variables variables{Device::cpu(1)};
  Trainer trainer{graph_from_json(model), config,
                  array_dataset({{"input", column(inputs)}, {"target", column(targets)}}),
                  variables};
  double const first = trainer.step().loss;
  double last = first;
  while (!trainer.done()) {
    last = trainer.step().loss;
  }

  fmt::print("The loss went from {:.3g} to {:.3g}; the slope is {:.3f}.\n", first, last,
             variables.read("bend.weight").elements<float>()[0]);
  return last < first / 100 ? EXIT_SUCCESS : EXIT_FAILURE;
}
