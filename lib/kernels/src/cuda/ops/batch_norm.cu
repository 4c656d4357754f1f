#include "cuda/device/activations.cuh"
#include "cuda/device/column_sums.cuh"
#include "cuda/ops.h"

// In channels-last order the input is a matrix with one column for each channel. Backward
// recomputes what went into the activation, so it reads the input and nothing else of that size.

namespace plait::cuda {
namespace {

constexpr int64_t rows_per_thread = 8;

/// What turns a pack of channels into the activation's input.
struct Affine {
  Pack mean;
  Pack scale;
  Pack bias;

  PLAIT_DEVICE Pack of_centred(Pack const &centred) const { return centred * scale + bias; }
};

struct Norm {
  int64_t rows;
  int64_t channels;
  Source x;
  Source weight;
  Source bias;
  float *mean;
  float *inverse_std;
  double eps;

  PLAIT_DEVICE void set_statistics(int64_t channel, double centre, double variance) const {
    mean[channel] = static_cast<float>(centre);
    inverse_std[channel] = static_cast<float>(1 / sqrt(variance + eps));
  }

  PLAIT_DEVICE Affine affine(PackAt column) const {
    Pack const scale = Source{inverse_std}[column];
    return {Source{mean}[column], weight ? scale * weight[column] : scale,
            bias ? bias[column] : splat(0)};
  }
};

/// Null if they are not tracked.
struct Running {
  float *mean = nullptr;
  float *variance = nullptr;
  int64_t *batches = nullptr;
  double momentum = 0;
};

PLAIT_KERNEL use_running_statistics(Norm norm, Running running) {
  for (int64_t const channel : own_items(norm.channels)) {
    norm.set_statistics(channel, running.mean[channel], running.variance[channel]);
  }
}

/// One pass finds both moments. Taking them about a rough mean keeps a large mean from cancelling
/// the variance.
PLAIT_KERNEL find_rough_mean(Norm norm, float *rough) {
  int64_t const sampled = std::min<int64_t>(16, norm.rows);
  for (int64_t const channel : team_rows(norm.channels)) {
    float own = 0;
    for (int64_t const i : team_items(sampled)) {
      own += norm.x[norm.rows / sampled * i * norm.channels + channel];
    }
    float const total = team_reduce(own, Add{});
    if (leads_team()) {
      rough[channel] = std::isfinite(total) ? total / static_cast<float>(sampled) : 0;
    }
  }
}

struct BatchStatistics {
  Norm norm;
  float const *rough;
  Running running;

  PLAIT_DEVICE auto of_column(PackAt column) const {
    return [this, centre = Source{rough}[column]](int64_t, PackAt at) {
      Pack const centred = norm.x[at] - centre;
      return std::array{centred, centred * centred};
    };
  }

  PLAIT_DEVICE void operator()(int64_t channel, Totals<2> const &totals) const {
    auto const count = static_cast<double>(norm.rows);
    double const shift = totals[0] / count;
    double const mean = rough[channel] + shift;
    double const variance = std::max(totals[1] / count - shift * shift, 0.0);
    norm.set_statistics(channel, mean, variance);
    if (running.mean != nullptr) {
      blend(running.mean[channel], mean);
      blend(running.variance[channel], variance * count / std::max(count - 1, 1.0));
      if (channel == 0) {
        ++*running.batches;
      }
    }
  }

  PLAIT_DEVICE void blend(float &held, double value) const {
    held = static_cast<float>((1 - running.momentum) * held + running.momentum * value);
  }
};

template <class Function>
PLAIT_KERNEL normalize(Norm norm, Function activation, Target y) {
  for (PackAt const column : own_columns(norm.channels)) {
    Affine const affine = norm.affine(column);
    for (int64_t const row : own_rows(norm.rows)) {
      PackAt const at = column + row * norm.channels;
      y.overwrite(at, activation.value(affine.of_centred(norm.x[at] - affine.mean)));
    }
  }
}

template <class Function>
struct Gradients {
  Norm norm;
  Function activation;
  Source dy;
  Target weight;
  Target bias;
  // What the batch's own mean and variance take from the input's gradient.
  float *offset;
  float *slope;

  /// The centred input, and the gradient of the activation's input.
  PLAIT_DEVICE PackPair read(Affine const &affine, PackAt at) const {
    auto const [x, gradient] = read_both(norm.x, dy, at);
    Pack const centred = x - affine.mean;
    return {centred, activation.gradient_at(affine.of_centred(centred), gradient)};
  }

  PLAIT_DEVICE auto of_column(PackAt column) const {
    return [this, affine = norm.affine(column)](int64_t, PackAt at) {
      auto const [centred, dz] = read(affine, at);
      return std::array{dz, dz * centred};
    };
  }

  PLAIT_DEVICE void operator()(int64_t channel, Totals<2> const &totals) const {
    double const spread = norm.inverse_std[channel];
    auto const count = static_cast<double>(norm.rows);
    offset[channel] = static_cast<float>(totals[0] / count);
    slope[channel] = static_cast<float>(totals[1] * spread * spread / count);
    StoreTotals<2>{{bias, weight}}(channel, {totals[0], totals[1] * spread});
  }
};

template <class Function>
PLAIT_KERNEL input_gradient(Gradients<Function> gradients, bool uses_batch, Target dx) {
  Norm const &norm = gradients.norm;
  for (PackAt const column : own_columns(norm.channels)) {
    Affine const affine = norm.affine(column);
    auto const [offset, slope] = read_both(gradients.offset, gradients.slope, column);
    for (int64_t const row : own_rows(norm.rows)) {
      PackAt const at = column + row * norm.channels;
      auto const [centred, dz] = gradients.read(affine, at);
      dx.store(at, (uses_batch ? dz - (centred * slope + offset) : dz) * affine.scale);
    }
  }
}

/// The usual activations, in far fewer registers than ActivationFunction takes.
struct ReluOrNone {
  bool rectifies;

  PLAIT_DEVICE Pack value(Pack const &xs) const {
    return each([this](float x) { return rectifies && x < 0 ? 0 : x; }, xs);
  }

  PLAIT_DEVICE Pack gradient_at(Pack const &xs, Pack const &dy) const {
    return each([this](float x, float d) { return rectifies && x <= 0 ? 0 : d; }, xs, dy);
  }
};

template <class Function>
class BatchNorm final : public Kernel {
public:
  BatchNorm(BatchNormAttrs const &attrs, Function activation, KernelSetup const &setup)
      : Kernel(setup),
        attrs_(attrs),
        activation_(activation),
        uses_batch_(setup.mode == Mode::training || !attrs.track_running_stats),
        input_mode_(setup.inputs[0].gradient),
        weight_modes_(setup.weights) {
    Dims const &dims = setup.inputs[0].shape.dims;
    sums_ = {needs.forward_workspace, element_count(dims)};
    for (Scratch<float> &table : tables_) {
      table = {needs.forward_workspace, dims[1]};
    }
    if (setup.has_backward()) {
      needs.backward_workspace = needs.forward_workspace;
      needs.saved = {{{dims[1]}, DType::float32}, {{dims[1]}, DType::float32}};
      needs.backward_reads_input[0] = true;
    }
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    Norm const norm = norm_of(context, tensors);
    if (uses_batch_) {
      float *const rough = tables_[2].in(context);
      launch(find_rough_mean, team_grid(norm.channels, 16, 1), context.stream, norm, rough);
      BatchStatistics const statistics{norm, rough, running_of(tensors)};
      sums_(context, {norm.rows, norm.channels}, statistics, statistics);
    } else {
      launch(use_running_statistics, item_grid(norm.channels), context.stream, norm,
             running_of(tensors));
    }
    launch(normalize<Function>, matrix_grid(norm.rows, norm.channels, rows_per_thread),
           context.stream, norm, activation_, Target{tensors.outputs[0]});
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    Norm const norm = norm_of(context, tensors.forward);
    Gradients<Function> const gradients{norm,
                                        activation_,
                                        tensors.output_gradients[0],
                                        weight_modes_.target(tensors.weight_gradients, 0),
                                        weight_modes_.target(tensors.weight_gradients, 1),
                                        tables_[0].in(context),
                                        tables_[1].in(context)};
    sums_(context, {norm.rows, norm.channels}, gradients, gradients);
    if (input_mode_) {
      launch(input_gradient<Function>, matrix_grid(norm.rows, norm.channels, rows_per_thread),
             context.stream, gradients, uses_batch_,
             Target{tensors.input_gradients[0], input_mode_});
    }
  }

private:
  Norm norm_of(CallContext const &context, ForwardTensors const &tensors) const {
    auto const statistic = [&](size_t i) {
      return tensors.saved.empty() ? tables_[i].in(context)
                                   : static_cast<float *>(tensors.saved[i].data);
    };
    ConstTensorView const &x = tensors.inputs[0];
    return {x.size() / x.dims()[1],
            x.dims()[1],
            x,
            optional_weight(tensors, 0),
            optional_weight(tensors, 1),
            statistic(0),
            statistic(1),
            attrs_.eps};
  }

  Running running_of(ForwardTensors const &tensors) const {
    if (!attrs_.track_running_stats) {
      return {};
    }
    return {static_cast<float *>(tensors.buffers[0].data),
            static_cast<float *>(tensors.buffers[1].data),
            static_cast<int64_t *>(tensors.buffers[2].data), attrs_.momentum};
  }

  BatchNormAttrs attrs_;
  Function activation_;
  bool uses_batch_;
  std::optional<GradientMode> input_mode_;
  GradientModes weight_modes_;
  ColumnSums<2> sums_;
  std::array<Scratch<float>, 3> tables_; // A number for each channel.
};

} // namespace

KernelPtr make_kernel(BatchNormAttrs const &attrs, Gpu const &, KernelSetup &setup) {
  if (attrs.activation.value_or(Activation::relu) == Activation::relu) {
    return std::make_unique<BatchNorm<ReluOrNone>>(attrs, ReluOrNone{attrs.activation.has_value()},
                                                   setup);
  }
  return std::make_unique<BatchNorm<ActivationFunction>>(
      attrs, ActivationFunction{attrs.activation}, setup);
}

} // namespace plait::cuda
