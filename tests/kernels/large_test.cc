// Tensors of more than 2^31 elements. Inputs are zero but for their last rows, so only outputs take
// up memory.

#include <cmath>
#include <fstream>

#include <doctest/doctest.h>
#include <sys/mman.h>

#include "plait/kernels/kernel.h"

namespace plait::test {
namespace {

constexpr int64_t columns = 1024;
constexpr int64_t rows = (int64_t{1} << 31) / columns + 3;

/// bfloat16 zeros that take up memory only where they are written.
class Mapped {
public:
  explicit Mapped(Dims const &dims) : view_{nullptr, {dims, DType::bfloat16}} {
    view_.data = mmap(nullptr, byte_count(view_.shape), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(view_.data != MAP_FAILED);
    madvise(view_.data, byte_count(view_.shape), MADV_HUGEPAGE);
  }
  Mapped(Mapped const &) = delete;
  Mapped &operator=(Mapped const &) = delete;
  ~Mapped() { munmap(view_.data, byte_count(view_.shape)); }

  TensorView view() const { return view_; }

  /// The same memory under other sizes.
  TensorView view(Dims const &dims, DimOrder order = {}) const {
    return {view_.data, {dims, DType::bfloat16}, order};
  }

  /// A negative position counts from the end.
  float operator[](int64_t position) const { return static_cast<float>(element(position)); }
  void set(int64_t position, float value) const { element(position) = BFloat16{value}; }

private:
  BFloat16 &element(int64_t position) const {
    return view_.elements<BFloat16>()[position < 0 ? view_.size() + position : position];
  }

  TensorView view_;
};

/// What the system has free, or less if this process's control group is limited.
int64_t available_bytes() {
  std::ifstream meminfo{"/proc/meminfo"};
  std::string word;
  while (meminfo >> word && word != "MemAvailable:") {
  }
  int64_t kibibytes = 0;
  meminfo >> kibibytes;
  int64_t limit = 0;
  bool const is_limited = static_cast<bool>(std::ifstream{"/sys/fs/cgroup/memory.max"} >> limit);
  return std::min(kibibytes * 1024, is_limited ? limit : INT64_MAX);
}

Device const device = Device::cpu(3);

/// Runs forward and, if `input_gradient` is given, backward with the output as its own gradient.
void run(OpAttrs const &attrs, std::vector<ConstTensorView> const &inputs, TensorView output,
         std::vector<ConstTensorView> const &weights = {},
         std::optional<TensorView> const &input_gradient = std::nullopt) {
  std::vector<TensorShape> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), &ConstTensorView::shape);
  KernelSetup setup = make_setup(attrs, shapes, Mode::inference);
  setup.inputs[0].order = inputs[0].order;
  setup.outputs[0].order = output.order;
  if (input_gradient) {
    setup.inputs[0].gradient = GradientMode::overwrite;
  }
  PerDeviceState const state = init_kernel(device, attrs, setup);
  REQUIRE(state.needs().saved.empty());
  Buffer const workspace = device.allocator().allocate(
      std::max(state.needs().forward_workspace, state.needs().backward_workspace));
  StepValues values;
  CallContext const context{device.stream(), workspace.bytes(), &values};
  ForwardTensors const tensors{inputs, weights, {}, {&output, 1}};
  forward_kernel(context, state, tensors);
  if (input_gradient) {
    std::vector<TensorView> gradients(inputs.size());
    gradients[0] = *input_gradient;
    backward_kernel(context, state, {tensors, std::array<ConstTensorView, 1>{output}, gradients});
  }
}

void check_large_outputs(Mapped const &x) {
  Mapped const y{{rows, columns}};
  fill_tensor(device, device.stream(), y.view(), 1);
  add_tensor(device, device.stream(), x.view(), y.view());
  CHECK((y[0] == 1 && y[-columns] == -7 && y[-2] == 1 && y[-1] == 65));

  run(UnaryAttrs{UnaryOp::neg}, {x.view()}, y.view());
  CHECK((y[0] == 0 && y[-columns] == 8 && y[-2] == 0 && y[-1] == -64));

  Mapped const row{{columns}};
  row.set(-2, 5);
  row.set(-1, 2);
  run(BinaryAttrs{BinaryOp::add}, {x.view(), row.view()}, y.view());
  CHECK((y[columns - 1] == 2 && y[-columns] == -8 && y[-2] == 5 && y[-1] == 66));

  run(SoftmaxAttrs{}, {x.view()}, y.view());
  CHECK((y[0] == 0x1p-10F && y[-columns - 1] == 0x1p-10F && y[-2] < 1e-27F && y[-1] == 1));

  // Each image is one row, as 4 x 4 pixels of 64 channels.
  DimOrder const order = DimOrder::channels_last(4);
  Mapped const means{{rows, 64}};
  run(AvgPool2dAttrs{{4, 4}}, {x.view({rows, 64, 4, 4}, order)},
      means.view({rows, 64, 1, 1}, order), {}, y.view({rows, 64, 4, 4}, order));
  CHECK((means[0] == 0 && means[-64] == -0.5F && means[-1] == 4));
  CHECK((y[0] == 0 && y[-columns] == -1.0F / 32 && y[-2] == 0 && y[-1] == 0.25F));

  // The last channel's variance is 64^2 / rows, and the first's 8^2 / rows.
  run(BatchNormAttrs{.eps = 0, .affine = false, .track_running_stats = false}, {x.view()},
      y.view());
  CHECK((y[-columns] == -1448 && y[-1] == 1448));
}

void check_small_outputs(Mapped const &x) {
  Mapped const weight{{1, columns}};
  weight.set(0, 1);
  weight.set(-1, 2);
  Mapped const products{{rows, 1}};
  run(LinearAttrs{1, false}, {x.view()}, products.view(), {weight.view()});
  CHECK((products[0] == 0 && products[-2] == 0 && products[-1] == 120));

  products.set(-1, 0);
  run(Conv2dAttrs{.out_channels = 1, .bias = false}, {x.view({rows, columns, 1, 1})},
      products.view({rows, 1, 1, 1}), {weight.view({1, columns, 1, 1})});
  CHECK((products[0] == 0 && products[-2] == 0 && products[-1] == 120));

  std::vector<int32_t> const ids(rows);
  std::vector<float> losses(rows);
  run(CrossEntropyAttrs{.reduction = std::nullopt},
      {x.view(), {ids.data(), {{rows}, DType::int32}}}, {losses.data(), {{rows}}});
  CHECK(losses[rows - 2] == doctest::Approx(std::log(columns)));
  CHECK(losses[rows - 1] == 72);

  float loss = 0;
  Mapped const zeros{{rows, columns}};
  run(PointwiseLossAttrs{PointwiseLoss::mse, LossReduction::sum}, {x.view(), zeros.view()},
      {&loss, {}});
  CHECK(loss == 64 * 64 + 8 * 8);
}

TEST_CASE("large.elements beyond 2^31 are indexed correctly") {
  // Without bfloat16 instructions, a product needs its input as float32.
  if (available_bytes() < int64_t{9} << 30) {
    MESSAGE("Skipped: this test needs 9 GiB of free memory");
    return;
  }
  Mapped const x{{rows, columns}};
  x.set(-columns, -8);
  x.set(-1, 64);
  check_large_outputs(x);
  check_small_outputs(x);
}

} // namespace
} // namespace plait::test
