#include "cpu/ops.h"
#include "cpu/ops/pool_windows.h"

#define PLAIT_SIMD_FILE "cpu/ops/pool2d.cc"
#include "cpu/simd/targets.h"

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

/// Pools channels-last images, a vector of channels at a time. Backward gathers from the windows
/// over each input pixel, so it writes every element once and threads share nothing.
template <bool is_max>
class Pool2d final : public Kernel {
public:
  Pool2d(Pooling const &pooling, Threads threads, KernelSetup const &setup)
      : Kernel(setup),
        axes_(pooling.axes),
        threads_(threads),
        mode_(setup.inputs[0].gradient),
        span_(pooling.span(setup)) {
    Dims const &in = setup.inputs[0].shape.dims;
    Dims const &out = setup.outputs[0].shape.dims;
    tables_ = {AxisTables{needs.forward_workspace, in[2], out[2]},
               AxisTables{needs.forward_workspace, in[3], out[3]}};
    needs.backward_workspace = needs.forward_workspace;
    needs.saved = pooling.saved(setup);
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    Geometry const g = geometry(context, tensors);
    threads_.split(g.images * g.out_height, g.cost / (g.images * g.out_height), [&](Range range) {
      for (int64_t row = range.begin; row < range.end; ++row) {
        forward_row(g, tensors, row);
      }
    });
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    Geometry const g = geometry(context, tensors.forward);
    threads_.split(g.images * g.height, g.cost / (g.images * g.height), [&](Range range) {
      for (int64_t row = range.begin; row < range.end; ++row) {
        backward_row(g, tensors, row);
      }
    });
  }

private:
  struct Geometry {
    int64_t images, channels, height, width, out_height, out_width, cost;
    int64_t row_step, column_step, span;
    AxisTables::View rows;
    AxisTables::View columns;

    HWY_INLINE Vec place(Window const &down, int64_t h, Window const &across, int64_t w) const {
      return splat(static_cast<float>((h - down.start) * span + w - across.start));
    }
  };

  Geometry geometry(CallContext const &context, ForwardTensors const &tensors) const {
    Dims const &in = tensors.inputs[0].dims();
    Dims const &out = tensors.outputs[0].dims();
    return {in[0],
            in[1],
            in[2],
            in[3],
            out[2],
            out[3],
            element_count(in) + element_count(out),
            axes_[0].dilation,
            axes_[1].dilation,
            span_,
            tables_[0].fill(context, axes_[0], in[2], out[2]),
            tables_[1].fill(context, axes_[1], in[3], out[3])};
  }

  static void forward_row(Geometry g, ForwardTensors const &tensors, int64_t row) {
    Source const x =
        Source{tensors.inputs[0]} + row / g.out_height * g.height * g.width * g.channels;
    Target const y = tensors.outputs[0];
    bool const saves = !tensors.saved.empty();
    Target const winners = saves ? Target{tensors.saved[0]} : Target{};
    Window const down = g.rows.windows[row % g.out_height];
    for (int64_t column = 0; column < g.out_width; ++column) {
      Window const across = g.columns.windows[column];
      int64_t const pixel = (row * g.out_width + column) * g.channels;
      for_vectors(0, g.channels, [&](auto at) PLAIT_INLINE {
        Vec result = is_max ? splat(-infinity) : zero();
        Vec winner = g.place(down, down.begin, across, across.begin);
        for (int64_t h = down.begin; h < down.end; h += g.row_step) {
          for (int64_t w = across.begin; w < across.end; w += g.column_step) {
            Vec const v = x[at + (h * g.width + w) * g.channels];
            Mask const wins = hn::Or(v > result, hn::IsNaN(v));
            result = is_max ? select(wins, v, result) : result + v;
            winner = select(wins, g.place(down, h, across, w), winner);
          }
        }
        y.store(at + pixel, is_max ? result : result * splat(down.share * across.share));
        if (is_max && saves) {
          bool const has_taps = down.begin < down.end && across.begin < across.end;
          winners.store(at + pixel, has_taps ? winner : splat(-1));
        }
      });
    }
  }

  void backward_row(Geometry g, BackwardTensors const &tensors, int64_t row) const {
    int64_t const image = row / g.height * g.out_height * g.out_width * g.channels;
    Source const dy = Source{tensors.output_gradients[0]} + image;
    Source const winners = is_max ? Source{tensors.forward.saved[0]} + image : Source{};
    Target const dx = Target{tensors.input_gradients[0], mode_} + row * g.width * g.channels;
    int64_t const h = row % g.height;
    Readers const down = g.rows.readers[h];
    for (int64_t w = 0; w < g.width; ++w) {
      Readers const across = g.columns.readers[w];
      for_vectors(0, g.channels, [&](auto at) PLAIT_INLINE {
        Vec sum = zero();
        for (int64_t i = down.begin; i < down.end; ++i) {
          for (int64_t j = across.begin; j < across.end; ++j) {
            auto const from = at + (i * g.out_width + j) * g.channels;
            Window const &a = g.rows.windows[i];
            Window const &b = g.columns.windows[j];
            sum = sum + (is_max ? hn::IfThenElseZero(winners[from] == g.place(a, h, b, w), dy[from])
                                : dy[from] * splat(a.share * b.share));
          }
        }
        dx.store(at + w * g.channels, sum);
      });
    }
  }

  std::array<PoolAxis, 2> axes_;
  Threads threads_;
  std::optional<GradientMode> mode_;
  std::array<AxisTables, 2> tables_;
  int64_t span_;
};

KernelPtr make(Pooling const &pooling, Threads threads, KernelSetup &setup) {
  if (pooling.is_max) {
    return std::make_unique<Pool2d<true>>(pooling, threads, setup);
  }
  return std::make_unique<Pool2d<false>>(pooling, threads, setup);
}

} // namespace
} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(make);

KernelPtr make_kernel(MaxPool2dAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make)(Pooling{attrs}, threads, setup);
}

KernelPtr make_kernel(AvgPool2dAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make)(Pooling{attrs}, threads, setup);
}

KernelPtr make_kernel(AdaptivePool2dAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make)(Pooling{attrs}, threads, setup);
}

} // namespace plait::cpu
#endif
