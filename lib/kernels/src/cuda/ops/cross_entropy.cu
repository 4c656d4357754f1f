#include "cuda/copy.h"
#include "cuda/device/indices.cuh"
#include "cuda/device/row_reducer.cuh"
#include "cuda/device/softmax.cuh"
#include "cuda/ops.h"

// Softmax and the loss in one, over rows of logits. Only each row's LogSumExp is saved, and for a
// mean the number of rows that count.

namespace plait::cuda {
namespace {

struct Batch {
  int64_t rows;
  int64_t classes;
  Source logits;
  Source probabilities; ///< Null if the targets are ids.
  CheckedIndices ids;
  float smoothing;
  LogSumExp *saved;
  float *counted; ///< Null unless the loss is a mean.

  PLAIT_DEVICE bool counts(int64_t row) const {
    return probabilities || (ids[row] != ids.ignored && ids.in_range(ids[row]));
  }

  PLAIT_DEVICE float denominator() const { return counted == nullptr ? 1 : *counted; }

  /// The target distribution after smoothing; for ids, without the share of the right class.
  PLAIT_DEVICE Pack spread(PackAt at) const {
    Pack const even = splat(smoothing / static_cast<float>(classes));
    return probabilities ? probabilities[at] * (1 - smoothing) + even : even;
  }

  PLAIT_DEVICE float team_loss(int64_t row) const {
    int64_t const start = row * classes;
    LogSumExp const total =
        LogSumExp::of(SoftmaxSum::of_team(start, classes, [&](PackAt at) { return logits[at]; }));
    if (saved != nullptr && leads_team()) {
      saved[row] = total;
    }
    float loss = probabilities
                     ? 0
                     : (1 - smoothing) * (total.max - logits[start + ids[row]] + total.log_sum);
    // Skipped when it is all zeros, since a masked class has a logit of -infinity.
    if (probabilities || smoothing > 0) {
      loss -= team_sum(start, classes,
                       [&](PackAt at) { return spread(at) * total.log_softmax(logits[at]); });
    }
    return loss;
  }
};

PLAIT_KERNEL find_row_losses(Batch batch, float *losses) {
  for (int64_t const row : team_rows(batch.rows)) {
    float const loss = batch.counts(row) ? batch.team_loss(row) : 0;
    if (leads_team()) {
      losses[row] = loss;
      if (!batch.probabilities) {
        batch.ids.check(batch.ids[row]);
      }
    }
  }
}

struct CountedRows {
  Batch batch;

  PLAIT_DEVICE Pack operator()(int64_t, PackAt at) const {
    return make_pack(
        [&](int lane) { return lane < at.count && batch.counts(at.index + lane) ? 1.0F : 0.0F; });
  }
};

struct LossShares {
  Batch batch;
  float const *losses;

  PLAIT_DEVICE Pack operator()(int64_t, PackAt at) const {
    return Source{losses}[at] / splat(batch.denominator());
  }
};

/// `dy` has one number for each row, or with a `dy_step` of 0 one for all.
PLAIT_KERNEL find_gradients(Batch batch, float const *dy, int64_t dy_step, Target dx,
                            Target by_target) {
  for (int64_t const row : team_rows(batch.rows)) {
    int64_t const start = row * batch.classes;
    if (!batch.counts(row)) {
      for (PackAt const at : team_packs(start, batch.classes)) {
        dx.store(at, splat(0));
      }
      continue;
    }
    float const scale = dy[row * dy_step] / batch.denominator();
    float const mass = batch.probabilities ? team_sum(start, batch.classes,
                                                      [&](PackAt at) { return batch.spread(at); })
                                           : 1;
    int64_t const right = batch.probabilities ? -1 : start + batch.ids[row];
    LogSumExp const total = batch.saved[row];
    for (PackAt const at : team_packs(start, batch.classes)) {
      Pack const log_softmax = total.log_softmax(batch.logits[at]);
      if (dx) {
        Pack const peak =
            make_pack([&](int lane) { return right - at.index == lane ? 1 - batch.smoothing : 0; });
        dx.store(at, (exp(log_softmax) * mass - (batch.spread(at) + peak)) * scale);
      }
      if (by_target) {
        by_target.store(at, log_softmax * ((batch.smoothing - 1) * scale));
      }
    }
  }
}

class CrossEntropy final : public Kernel {
public:
  CrossEntropy(CrossEntropyAttrs const &attrs, KernelSetup &setup)
      : Kernel(setup),
        attrs_(attrs),
        source_(name_key(setup.name)),
        dim_(class_dim(attrs, setup.inputs[0].shape.dims)),
        modes_(setup.inputs),
        reducer_(needs.forward_workspace),
        counted_(needs.forward_workspace, 1) {
    Dims const &dims = setup.inputs[0].shape.dims;
    int64_t const rows = element_count(dims) / dims[dim_];
    losses_ = {needs.forward_workspace, attrs.reduction ? rows : 0};
    setup.inputs[0].order = DimOrder::with_innermost(dim_, dims.rank());
    if (!is_index(setup.inputs[1].shape.dtype)) {
      setup.inputs[1].order = setup.inputs[0].order;
    }
    if (setup.has_backward()) {
      needs.saved = {{{rows, 2}, DType::float32}, {{}, DType::float32}};
      needs.backward_reads_input = {true, true};
    }
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    Batch const batch = batch_of(context, tensors);
    TensorView const &output = tensors.outputs[0];
    if (batch.rows == 0) {
      fill(context.stream, output,
           batch.counted == nullptr ? 0 : std::numeric_limits<double>::quiet_NaN());
      return;
    }
    float *const losses =
        attrs_.reduction ? losses_.in(context) : static_cast<float *>(output.data);
    launch(find_row_losses, team_grid(batch.rows, batch.classes), context.stream, batch, losses);
    if (batch.counted != nullptr) {
      reducer_.reduce<Add>(context, 1, batch.rows, CountedRows{batch}, batch.counted);
    }
    if (attrs_.reduction) {
      reducer_.reduce<Add>(context, 1, batch.rows, LossShares{batch, losses}, output);
    }
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    Batch const batch = batch_of(context, tensors.forward);
    launch(find_gradients, team_grid(batch.rows, batch.classes), context.stream, batch,
           static_cast<float const *>(tensors.output_gradients[0].data), attrs_.reduction ? 0 : 1,
           modes_.target(tensors.input_gradients, 0), modes_.target(tensors.input_gradients, 1));
  }

private:
  Batch batch_of(CallContext const &context, ForwardTensors const &tensors) const {
    ConstTensorView const &target = tensors.inputs[1];
    int64_t const classes = tensors.inputs[0].dims()[dim_];
    bool const saves = !tensors.saved.empty();
    float *const counted =
        saves ? static_cast<float *>(tensors.saved[1].data) : counted_.in(context);
    return {tensors.inputs[0].size() / classes,
            classes,
            tensors.inputs[0],
            is_index(target.dtype()) ? Source{} : Source{target},
            {Indices{target}, classes, context.values, source_, attrs_.ignore_index},
            static_cast<float>(attrs_.label_smoothing),
            saves ? static_cast<LogSumExp *>(tensors.saved[0].data) : nullptr,
            attrs_.reduction == LossReduction::mean ? counted : nullptr};
  }

  CrossEntropyAttrs attrs_;
  uint64_t source_;
  int dim_;
  GradientModes modes_;
  RowReducer reducer_;
  Scratch<float> counted_;
  Scratch<float> losses_;
};

} // namespace

KernelPtr make_kernel(CrossEntropyAttrs const &attrs, Gpu const &, KernelSetup &setup) {
  return std::make_unique<CrossEntropy>(attrs, setup);
}

} // namespace plait::cuda
