#include <cmath>

#include "cpu/ops.h"

#define PLAIT_SIMD_FILE "cpu/ops/batch_norm.cc"
#include "cpu/simd/targets.h"

#include "cpu/simd/activations-inl.h"
#include "cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

/// In channels-last order the input is a matrix with one column for each channel. Backward
/// recomputes what went into the activation, so it reads the input and nothing else of that size.
template <class Function>
class BatchNorm final : public Kernel {
public:
  BatchNorm(BatchNormAttrs const &attrs, Function function, Threads threads,
            KernelSetup const &setup)
      : Kernel(setup),
        attrs_(attrs),
        function_(function),
        threads_(threads),
        is_training_(setup.mode == Mode::training),
        uses_batch_(is_training_ || !attrs.track_running_stats),
        input_mode_(setup.inputs[0].gradient) {
    int64_t const channels = setup.inputs[0].shape.dims[1];
    forward_sums_ = {needs.forward_workspace, threads, channels};
    forward_table_ = {needs.forward_workspace, Table::size(channels)};
    if (setup.has_backward()) {
      needs.saved = {{{2, channels}, DType::float32}};
      needs.backward_reads_input[0] = true;
      backward_sums_ = {needs.backward_workspace, threads, channels};
      backward_table_ = {needs.backward_workspace, Table::size(channels)};
    }
    if (attrs.affine) {
      weight_modes_ = {setup.weights[0].gradient, setup.weights[1].gradient};
    }
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    int64_t const channels = channels_of(tensors);
    Table const table{forward_table_.in(context), channels};
    if (uses_batch_) {
      batch_statistics(context, tensors, table);
    } else {
      for (int64_t c = 0; c < channels; ++c) {
        table.mean[c] = Source{tensors.buffers[0]}[c];
        table.inverse_std[c] = inverse_std(Source{tensors.buffers[1]}[c]);
      }
    }
    if (!tensors.saved.empty()) {
      auto *const saved = static_cast<float *>(tensors.saved[0].data);
      std::copy_n(table.mean, channels, saved);
      std::copy_n(table.inverse_std, channels, saved + channels);
    }
    load_weights(tensors, table);

    Source const x = tensors.inputs[0];
    Target const y = tensors.outputs[0];
    for_rows(tensors, [=, function = function_](auto at, auto channel) PLAIT_INLINE {
      y.store(at, function.value(table.affine(table.centred(x[at], channel), channel)));
    });
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    int64_t const channels = channels_of(tensors.forward);
    Table const table{backward_table_.in(context), channels};
    auto const *const saved = static_cast<float const *>(tensors.forward.saved[0].data);
    std::copy_n(saved, channels, table.mean);
    std::copy_n(saved + channels, channels, table.inverse_std);
    load_weights(tensors.forward, table);

    Source const x = tensors.forward.inputs[0];
    Source const dy = tensors.output_gradients[0];
    auto const before_activation =
        [=, function = function_](Vec centred, auto at, auto channel)
            PLAIT_INLINE { return gradient_at(function, table.affine(centred, channel), dy[at]); };

    int64_t const rows = rows_of(tensors.forward);
    auto const [sum, centred_sum] = backward_sums_(
        context, threads_, rows, channels, [=](int64_t row, auto channel) PLAIT_INLINE {
          auto const at = channel + row * channels;
          Vec const centred = table.centred(x[at], channel);
          Vec const dz = before_activation(centred, at, channel);
          return std::array{dz, dz * centred};
        });
    for (int64_t c = 0; c < channels; ++c) {
      double const spread = table.inverse_std[c];
      table.offset[c] = static_cast<float>(sum[c] / static_cast<double>(rows));
      table.slope[c] =
          static_cast<float>(centred_sum[c] * spread * spread / static_cast<double>(rows));
      if (weight_modes_[0]) {
        Target{tensors.weight_gradients[0], weight_modes_[0]}.store(
            c, static_cast<float>(centred_sum[c] * spread));
      }
    }
    if (weight_modes_[1]) {
      store_sums(sum, channels, {tensors.weight_gradients[1], weight_modes_[1]});
    }
    if (!input_mode_) {
      return;
    }
    Target const dx{tensors.input_gradients[0], input_mode_};
    for_rows(tensors.forward, [=, uses_batch = uses_batch_](auto at, auto channel) PLAIT_INLINE {
      Vec const centred = table.centred(x[at], channel);
      Vec dz = before_activation(centred, at, channel);
      if (uses_batch) {
        dz = dz - hn::MulAdd(centred, padded(table.slope, channel), padded(table.offset, channel));
      }
      dx.store(at, dz * padded(table.scale, channel));
    });
  }

private:
  /// Numbers for each channel, padded to whole vectors.
  struct Table {
    static int64_t size(int64_t channels) { return 6 * round_up_to_lanes(channels); }

    Table(float *memory, int64_t channels)
        : stride(round_up_to_lanes(channels)),
          mean(memory),
          inverse_std(mean + stride),
          scale(inverse_std + stride),
          bias(scale + stride),
          offset(bias + stride),
          slope(offset + stride) {
      std::fill_n(memory, size(channels), 0.0F);
    }

    HWY_INLINE Vec centred(Vec x, auto channel) const { return x - padded(mean, channel); }
    HWY_INLINE Vec affine(Vec centred_x, auto channel) const {
      return hn::MulAdd(centred_x, padded(scale, channel), padded(bias, channel));
    }

    int64_t stride;
    float *mean;
    float *inverse_std;
    float *scale;
    float *bias;
    // What the batch's own mean and variance take from the gradient.
    float *offset;
    float *slope;
  };

  static int64_t channels_of(ForwardTensors const &tensors) { return tensors.inputs[0].dims()[1]; }

  static int64_t rows_of(ForwardTensors const &tensors) {
    return tensors.inputs[0].size() / channels_of(tensors);
  }

  float inverse_std(double variance) const {
    return static_cast<float>(1 / std::sqrt(variance + attrs_.eps));
  }

  /// Calls `body(at, channel)` for every vector.
  template <class Body>
  void for_rows(ForwardTensors const &tensors, Body const &body) const {
    threads_.split(rows_of(tensors), channels_of(tensors), [&](Range range) {
      Body const own = body;
      int64_t const channels = channels_of(tensors);
      for (int64_t row = range.begin; row < range.end; ++row) {
        for_vectors(0, channels,
                    [&](auto channel) PLAIT_INLINE { own(channel + row * channels, channel); });
      }
    });
  }

  void load_weights(ForwardTensors const &tensors, Table const &table) const {
    for (int64_t c = 0; c < channels_of(tensors); ++c) {
      table.scale[c] = table.inverse_std[c] * (attrs_.affine ? Source{tensors.weights[0]}[c] : 1);
      table.bias[c] = attrs_.affine ? Source{tensors.weights[1]}[c] : 0;
    }
  }

  void batch_statistics(CallContext const &context, ForwardTensors const &tensors,
                        Table const &table) const {
    // One pass finds both moments. Taking them about a rough mean keeps a large mean from
    // cancelling the variance.
    constexpr int64_t rough_rows = 16;
    Source const x = tensors.inputs[0];
    int64_t const rows = rows_of(tensors);
    int64_t const channels = channels_of(tensors);
    int64_t const sampled = std::min(rough_rows, rows);
    for_vectors(0, channels, [&](auto channel) PLAIT_INLINE {
      Vec total = zero();
      for (int64_t i = 0; i < sampled; ++i) {
        total = total + x[channel + rows / sampled * i * channels];
      }
      total = hn::IfThenElseZero(hn::IsFinite(total), total);
      Target{table.mean}.store(channel, total / splat(static_cast<float>(sampled)));
    });
    auto const [sum, square_sum] = forward_sums_(
        context, threads_, rows, channels, [=](int64_t row, auto channel) PLAIT_INLINE {
          Vec const centred = table.centred(x[channel + row * channels], channel);
          return std::array{centred, centred * centred};
        });

    auto const count = static_cast<double>(rows);
    bool const tracks = is_training_ && attrs_.track_running_stats;
    for (int64_t c = 0; c < channels; ++c) {
      double const shift = sum[c] / count;
      double const mean = table.mean[c] + shift;
      double const variance = std::max(square_sum[c] / count - shift * shift, 0.0);
      table.mean[c] = static_cast<float>(mean);
      table.inverse_std[c] = inverse_std(variance);
      if (tracks) {
        blend(tensors.buffers[0], c, mean);
        blend(tensors.buffers[1], c, variance * count / std::max(count - 1, 1.0));
      }
    }
    if (tracks) {
      ++*static_cast<int64_t *>(tensors.buffers[2].data);
    }
  }

  void blend(TensorView const &running, int64_t channel, double value) const {
    float &held = static_cast<float *>(running.data)[channel];
    held = static_cast<float>((1 - attrs_.momentum) * held + attrs_.momentum * value);
  }

  BatchNormAttrs attrs_;
  Function function_;
  Threads threads_;
  bool is_training_;
  bool uses_batch_;
  std::optional<GradientMode> input_mode_;
  std::array<std::optional<GradientMode>, 2> weight_modes_;
  ColumnSums<2> forward_sums_;
  Scratch<float> forward_table_;
  ColumnSums<2> backward_sums_;
  Scratch<float> backward_table_;
};

KernelPtr make(BatchNormAttrs const &attrs, Threads threads, KernelSetup &setup) {
  auto const with = [&]<class Function>(Function function) -> KernelPtr {
    return std::make_unique<BatchNorm<Function>>(attrs, function, threads, setup);
  };
  if (!attrs.activation) {
    return with(Identity{});
  }
  return attrs.activation == Activation::relu ? with(Relu{})
                                              : with(AnyActivation{*attrs.activation});
}

} // namespace
} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(make);

KernelPtr make_kernel(BatchNormAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make)(attrs, threads, setup);
}

} // namespace plait::cpu
#endif
