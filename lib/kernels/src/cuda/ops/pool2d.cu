#include "common/pool_axis.h"
#include "cuda/device/floats.cuh"
#include "cuda/device/loops.cuh"
#include "cuda/ops.h"

// Pools channels-last images, a pack of channels at a time. Backward gathers from the windows over
// each input pixel, so it writes every element once and threads share nothing.

namespace plait::cuda {
namespace {

struct Axis {
  PoolAxis windows;
  int64_t inputs;
  int64_t outputs;

  PLAIT_DEVICE Window window(int64_t at) const { return windows.window(at, inputs, outputs); }
  PLAIT_DEVICE Readers readers(int64_t at) const { return windows.readers(at, inputs, outputs); }
};

struct Geometry {
  int64_t images;
  int64_t channels;
  Axis rows;
  Axis columns;
  int64_t span;

  constexpr int64_t input_pixels() const { return images * rows.inputs * columns.inputs; }
  constexpr int64_t output_pixels() const { return images * rows.outputs * columns.outputs; }

  PLAIT_DEVICE float place(Window const &down, int64_t h, Window const &across, int64_t w) const {
    return static_cast<float>((h - down.start) * span + w - across.start);
  }
};

template <bool is_max>
PLAIT_KERNEL pool(Geometry g, Source x, Target y, Target winners) {
  for (PackAt const channel : own_columns(g.channels)) {
    for (int64_t const pixel : own_rows(g.output_pixels())) {
      int64_t const line = pixel / g.columns.outputs;
      int64_t const image = line / g.rows.outputs;
      Window const down = g.rows.window(line - image * g.rows.outputs);
      Window const across = g.columns.window(pixel - line * g.columns.outputs);
      bool const has_taps = down.begin < down.end && across.begin < across.end;
      Pack result = splat(is_max ? -infinity : 0);
      Pack winner = splat(has_taps ? g.place(down, down.begin, across, across.begin) : -1);
      for (int64_t h = down.begin; h < down.end; h += g.rows.windows.dilation) {
        for (int64_t w = across.begin; w < across.end; w += g.columns.windows.dilation) {
          Pack const tap =
              x[channel + ((image * g.rows.inputs + h) * g.columns.inputs + w) * g.channels];
          if constexpr (is_max) {
            auto const wins = [&](int lane) {
              return tap[lane] > result[lane] || std::isnan(tap[lane]);
            };
            float const place = g.place(down, h, across, w);
            winner = make_pack([&](int lane) { return wins(lane) ? place : winner[lane]; });
            result = make_pack([&](int lane) { return wins(lane) ? tap[lane] : result[lane]; });
          } else {
            result = result + tap;
          }
        }
      }
      y.overwrite(channel + pixel * g.channels,
                  is_max ? result : result * (down.share * across.share));
      if (is_max && winners) {
        winners.overwrite(channel + pixel * g.channels, winner);
      }
    }
  }
}

template <bool is_max>
PLAIT_KERNEL unpool(Geometry g, Source dy, Source winners, Target dx) {
  for (PackAt const channel : own_columns(g.channels)) {
    for (int64_t const pixel : own_rows(g.input_pixels())) {
      int64_t const line = pixel / g.columns.inputs;
      int64_t const image = line / g.rows.inputs;
      int64_t const h = line - image * g.rows.inputs;
      int64_t const w = pixel - line * g.columns.inputs;
      Readers const rows = g.rows.readers(h);
      Readers const columns = g.columns.readers(w);
      Pack sum = splat(0);
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        Window const down = g.rows.window(i);
        for (int64_t j = columns.begin; j < columns.end; ++j) {
          Window const across = g.columns.window(j);
          PackAt const from =
              channel + ((image * g.rows.outputs + i) * g.columns.outputs + j) * g.channels;
          if constexpr (is_max) {
            auto const [won, gradient] = read_both(winners, dy, from);
            float const place = g.place(down, h, across, w);
            sum = sum + each([=](float winner, float d) { return winner == place ? d : 0; }, won,
                             gradient);
          } else {
            sum = sum + dy[from] * (down.share * across.share);
          }
        }
      }
      dx.store(channel + pixel * g.channels, sum);
    }
  }
}

class Pool2d final : public Kernel {
public:
  Pool2d(Pooling const &pooling, KernelSetup const &setup)
      : Kernel(setup),
        pooling_(pooling),
        span_(pooling.span(setup)),
        mode_(setup.inputs[0].gradient) {
    needs.saved = pooling.saved(setup);
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    Geometry const g = geometry(tensors);
    launch(pooling_.is_max ? pool<true> : pool<false>, matrix_grid(g.output_pixels(), g.channels),
           context.stream, g, Source{tensors.inputs[0]}, Target{tensors.outputs[0]},
           winners(tensors));
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    Geometry const g = geometry(tensors.forward);
    launch(pooling_.is_max ? unpool<true> : unpool<false>,
           matrix_grid(g.input_pixels(), g.channels), context.stream, g,
           Source{tensors.output_gradients[0]}, winners(tensors.forward).source(),
           Target{tensors.input_gradients[0], mode_});
  }

private:
  static Target winners(ForwardTensors const &tensors) {
    return tensors.saved.empty() ? Target{} : Target{tensors.saved[0]};
  }

  Geometry geometry(ForwardTensors const &tensors) const {
    Dims const &in = tensors.inputs[0].dims();
    Dims const &out = tensors.outputs[0].dims();
    return {
        in[0], in[1], {pooling_.axes[0], in[2], out[2]}, {pooling_.axes[1], in[3], out[3]}, span_};
  }

  Pooling pooling_;
  int64_t span_;
  std::optional<GradientMode> mode_;
};

} // namespace

KernelPtr make_kernel(MaxPool2dAttrs const &attrs, Gpu const &, KernelSetup &setup) {
  return std::make_unique<Pool2d>(Pooling{attrs}, setup);
}

KernelPtr make_kernel(AvgPool2dAttrs const &attrs, Gpu const &, KernelSetup &setup) {
  return std::make_unique<Pool2d>(Pooling{attrs}, setup);
}

KernelPtr make_kernel(AdaptivePool2dAttrs const &attrs, Gpu const &, KernelSetup &setup) {
  return std::make_unique<Pool2d>(Pooling{attrs}, setup);
}

} // namespace plait::cuda
