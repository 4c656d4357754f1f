// Trains a linear layer as a graph compiler would: with Plait's kernels, and with a schedule and
// memory of its own.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include <fmt/core.h>

#include "plait/kernels/initialize.h"
#include "plait/kernels/kernel.h"
#include "plait/kernels/update.h"

using namespace plait;

namespace {

constexpr int64_t batch = 64;
constexpr int64_t in_features = 8;
constexpr int64_t out_features = 4;
constexpr int64_t steps = 200;
constexpr uint64_t seed = 1;

/// Takes memory from the heap, and counts it. Plait gets every buffer here.
class CountingAllocator final : public IAllocator {
public:
  size_t allocations() const { return allocations_; }
  size_t bytes_in_use() const { return bytes_in_use_; }

  DeviceId device() const override { return {DeviceKind::cpu}; }

  void *allocate(size_t bytes, size_t alignment, Stream) override {
    void *const data = ::operator new(bytes, std::align_val_t{alignment});
    ++allocations_;
    bytes_in_use_ += bytes;
    return data;
  }

  void deallocate(void *data, size_t bytes, size_t alignment, Stream) noexcept override {
    ::operator delete(data, std::align_val_t{alignment});
    bytes_in_use_ -= bytes;
  }

private:
  size_t allocations_ = 0;
  size_t bytes_in_use_ = 0;
};

/// Owns tensors, and hands out the views that kernels take.
class Tensors {
public:
  explicit Tensors(Allocator allocator) : allocator_(std::move(allocator)) {}

  TensorView add(TensorShape const &shape) {
    return tensors_.emplace_back(allocator_, shape).view();
  }

  std::vector<TensorView> add(std::span<TensorShape const> shapes) {
    std::vector<TensorView> views(shapes.size());
    std::ranges::transform(shapes, views.begin(),
                           [this](TensorShape const &shape) { return add(shape); });
    return views;
  }

private:
  Allocator allocator_;
  std::vector<Tensor> tensors_;
};

/// Prepares an operator for training. Its last input is data, which needs no gradient.
PerDeviceState prepare(Device const &device, OpAttrs const &attrs,
                       std::vector<TensorShape> const &inputs) {
  KernelSetup setup = make_setup(attrs, inputs, Mode::training);
  setup.inputs.back().gradient = std::nullopt;
  return init_kernel(device, attrs, setup);
}

/// Teaches the layer to repeat the first features of its input. Returns the loss of each step.
std::vector<float> train(Allocator const &allocator) {
  Device const device = Device::cpu();
  Stream const stream = device.stream();

  // The operator's attributes give the shapes of its weights and outputs.
  LinearAttrs const linear_attrs{.out_features = out_features, .bias = false};
  TensorShape const x_shape{{batch, in_features}};
  OpSignature const signature = signature_of(linear_attrs, std::array{x_shape});
  TensorShape const y_shape = signature.outputs[0].shape;
  VariableOperand const &variable = signature.weights[0];

  PerDeviceState const linear = prepare(device, linear_attrs, {x_shape});
  PerDeviceState const mse =
      prepare(device, PointwiseLossAttrs{PointwiseLoss::mse}, {y_shape, y_shape});

  // All memory is taken now: the calls below take none.
  Tensors tensors{allocator};
  TensorView const x = tensors.add(x_shape);
  TensorView const target = tensors.add(y_shape);
  TensorView const weight = tensors.add(variable.shape);
  TensorView const weight_gradient = tensors.add(variable.shape);
  TensorView const y = tensors.add(y_shape);
  TensorView const y_gradient = tensors.add(y_shape);
  TensorView const loss = tensors.add(mse.setup().outputs[0].shape);
  TensorView const loss_gradient = tensors.add(loss.shape);
  std::vector<TensorView> const linear_saved = tensors.add(linear.needs().saved);
  std::vector<TensorView> const mse_saved = tensors.add(mse.needs().saved);
  Buffer const workspace = allocator.allocate(
      std::max({linear.needs().forward_workspace, linear.needs().backward_workspace,
                mse.needs().forward_workspace, mse.needs().backward_workspace}));

  initialize_kernel(device, stream, variable.initializer, seed, variable.name, weight);
  initialize_kernel(device, stream, NormalInitializer{}, seed, "x", x);
  fill_tensor(device, stream, loss_gradient, 1);
  for (int64_t row = 0; row < batch; ++row) {
    std::ranges::copy(x.elements<float>().subspan(row * in_features, out_features),
                      target.elements<float>().subspan(row * out_features).begin());
  }

  // A call takes lists of views, in the order of the operator's signature.
  using Reads = std::vector<ConstTensorView>;
  Reads const linear_inputs{x};
  Reads const linear_weights{weight};
  Reads const mse_inputs{y, target};
  ForwardTensors const linear_forward{.inputs = linear_inputs,
                                      .weights = linear_weights,
                                      .outputs = {&y, 1},
                                      .saved = linear_saved};
  ForwardTensors const mse_forward{.inputs = mse_inputs, .outputs = {&loss, 1}, .saved = mse_saved};

  TensorView const unwanted;
  Reads const mse_output_gradients{loss_gradient};
  Reads const linear_output_gradients{y_gradient};
  std::array const mse_input_gradients{y_gradient, unwanted};
  BackwardTensors const mse_backward{.forward = mse_forward,
                                     .output_gradients = mse_output_gradients,
                                     .input_gradients = mse_input_gradients};
  BackwardTensors const linear_backward{.forward = linear_forward,
                                        .output_gradients = linear_output_gradients,
                                        .input_gradients = {&unwanted, 1},
                                        .weight_gradients = {&weight_gradient, 1}};
  UpdateTensors const update{.weight = weight, .gradient = weight_gradient};

  StepValues values{.seed = seed};
  CallContext const context{.stream = stream, .workspace = workspace.bytes(), .values = &values};
  std::vector<float> losses;
  for (; values.step < steps; ++values.step) {
    forward_kernel(context, linear, linear_forward);
    forward_kernel(context, mse, mse_forward);
    backward_kernel(context, mse, mse_backward);
    backward_kernel(context, linear, linear_backward);
    update_kernel(device, context, SgdAttrs{.lr = 0.2}, {&update, 1});
    device.synchronize(stream);
    losses.push_back(loss.elements<float>()[0]);
  }
  return losses;
}

} // namespace

int main() try {
  auto const memory = std::make_shared<CountingAllocator>();
  std::vector<float> const losses = train(Allocator{memory});
  fmt::print("loss {:.3g} -> {:.3g} in {} steps\n", losses.front(), losses.back(), steps);
  fmt::print("{} allocations, {} bytes not freed\n", memory->allocations(), memory->bytes_in_use());

  bool const learned = losses.back() < 1e-4 * losses.front();
  return learned && memory->bytes_in_use() == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (std::exception const &error) {
  fmt::print(stderr, "own_allocator: {}\n", error.what());
  return EXIT_FAILURE;
}
