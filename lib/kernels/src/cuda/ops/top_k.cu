#include "cuda/copy.h"
#include "cuda/device/floats.cuh"
#include "cuda/device/loops.cuh"
#include "cuda/libraries/sorter.h"
#include "cuda/ops.h"

namespace plait::cuda {
namespace {

/// Up to this k, a team scans its row once for each result; above, all rows are sorted.
constexpr int64_t most_scans = 16;

struct Selection {
  int64_t rows;
  int64_t width;
  int64_t k;
  bool largest;
  Source x;
  Target values;
  int64_t *indices;

  /// An integer that is least for the best value. NaN counts as the largest, and -0 as 0.
  PLAIT_DEVICE uint64_t rank_of(float value) const {
    uint32_t const bits = value == 0 ? 0 : __float_as_uint(value);
    uint32_t const rising = std::isnan(value) ? UINT32_MAX : value < 0 ? ~bits : bits | 0x80000000U;
    return largest ? ~rising : rising;
  }

  PLAIT_DEVICE void put(int64_t row, int64_t place, uint32_t index) const {
    values.store(row * k + place, x[row * width + index]);
    indices[row * k + place] = index;
  }
};

/// Rank and position make one key, which settles ties. Each scan finds the least above the last.
PLAIT_KERNEL scan_rows(Selection s) {
  for (int64_t const row : team_rows(s.rows)) {
    int64_t const start = row * s.width;
    uint64_t floor = 0;
    for (int64_t place = 0; place < s.k; ++place) {
      uint64_t least = UINT64_MAX;
      for (PackAt const at : team_packs(start, s.width)) {
        Pack const x = s.x[at];
#pragma unroll
        for (int lane = 0; lane < pack_size; ++lane) {
          uint64_t const key =
              s.rank_of(x[lane]) << 32U | static_cast<uint32_t>(at.index - start + lane);
          least = lane < at.count && key >= floor && key < least ? key : least;
        }
      }
      least = team_reduce(least, Smaller{});
      floor = least + 1;
      if (leads_team()) {
        s.put(row, place, static_cast<uint32_t>(least));
      }
    }
  }
}

/// Row and rank make the key. The sort is stable, which settles ties.
PLAIT_KERNEL list_ranks(Selection s, Sorter::Pairs pairs) {
  for (int64_t const i : own_items(s.rows * s.width)) {
    pairs.keys[i] = static_cast<uint64_t>(i / s.width) << 32U | s.rank_of(s.x[i]);
    pairs.values[i] = static_cast<uint32_t>(i % s.width);
  }
}

PLAIT_KERNEL take_first(Selection s, uint32_t const *sorted) {
  for (int64_t const i : own_items(s.rows * s.k)) {
    s.put(i / s.k, i % s.k, sorted[i / s.k * s.width + i % s.k]);
  }
}

PLAIT_KERNEL return_gradient(Selection s, Source dy, Target dx) {
  for (int64_t const i : own_items(s.rows * s.k)) {
    dx.store(i / s.k * s.width + s.indices[i], dy[i]);
  }
}

class TopK final : public Kernel {
public:
  TopK(TopKAttrs const &attrs, KernelSetup &setup)
      : Kernel(setup),
        attrs_(attrs),
        dim_(resolve_dim(attrs.dim, setup.inputs[0].shape.rank())),
        mode_(setup.inputs[0].gradient) {
    Dims const &dims = setup.inputs[0].shape.dims;
    if (!std::in_range<uint32_t>(dims[dim_])) {
      throw Unsupported("dim must be shorter than 2^32");
    }
    if (attrs.k > most_scans) {
      auto const last_row = static_cast<uint64_t>(element_count(dims) / dims[dim_] - 1);
      sorter_ = {needs.forward_workspace, element_count(dims), last_row << 32U | UINT32_MAX};
    }
    DimOrder const order = DimOrder::with_innermost(dim_, dims.rank());
    setup.inputs[0].order = setup.outputs[0].order = setup.outputs[1].order = order;
    needs.backward_reads_output[1] = true;
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    Selection const s = selection_of(tensors);
    if (s.k <= most_scans) {
      launch(scan_rows, team_grid(s.rows, s.width), context.stream, s);
      return;
    }
    launch(list_ranks, item_grid(s.rows * s.width), context.stream, s, sorter_.unsorted(context));
    uint32_t const *const sorted = sorter_.sort(context, s.rows * s.width).values;
    launch(take_first, item_grid(s.rows * s.k), context.stream, s, sorted);
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    Selection const s = selection_of(tensors.forward);
    clear_unless_added(context.stream, tensors.input_gradients[0], mode_);
    launch(return_gradient, item_grid(s.rows * s.k), context.stream, s,
           Source{tensors.output_gradients[0]}, Target{tensors.input_gradients[0], mode_});
  }

private:
  Selection selection_of(ForwardTensors const &tensors) const {
    ConstTensorView const &x = tensors.inputs[0];
    return {x.size() / x.dims()[dim_],
            x.dims()[dim_],
            attrs_.k,
            attrs_.largest,
            x,
            tensors.outputs[0],
            static_cast<int64_t *>(tensors.outputs[1].data)};
  }

  TopKAttrs attrs_;
  int dim_;
  std::optional<GradientMode> mode_;
  Sorter sorter_;
};

} // namespace

KernelPtr make_kernel(TopKAttrs const &attrs, Gpu const &, KernelSetup &setup) {
  return std::make_unique<TopK>(attrs, setup);
}

} // namespace plait::cuda
