#include "cpu/indices.h"
#include "cpu/ops.h"

#define PLAIT_SIMD_FILE "cpu/ops/cross_entropy.cc"
#include "cpu/simd/targets.h"

#include "cpu/simd/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

/// Softmax and the loss in one, over rows of logits. Only each row's LogSumExp is saved.
class CrossEntropy final : public Kernel {
public:
  CrossEntropy(CrossEntropyAttrs const &attrs, Threads threads, KernelSetup &setup)
      : Kernel(setup),
        attrs_(attrs),
        threads_(threads),
        source_(name_key(setup.name)),
        dim_(class_dim(attrs, setup.inputs[0].shape.dims)),
        has_ids_(is_index(setup.inputs[1].shape.dtype)),
        smoothing_(static_cast<float>(attrs.label_smoothing)),
        logit_mode_(setup.inputs[0].gradient),
        target_mode_(setup.inputs[1].gradient),
        total_(needs.forward_workspace, threads) {
    Dims const &dims = setup.inputs[0].shape.dims;
    setup.inputs[0].order = DimOrder::with_innermost(dim_, dims.rank());
    if (!has_ids_) {
      setup.inputs[1].order = setup.inputs[0].order;
    }
    if (setup.has_backward()) {
      needs.saved = {{{element_count(dims) / dims[dim_], 2}, DType::float32}};
      needs.backward_reads_input = {true, true};
    }
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    Batch const batch = batch_of(context, tensors);
    auto *const losses = static_cast<float *>(tensors.outputs[0].data);
    double const total = total_(context, threads_, batch.rows, 4 * batch.classes, [&](Range range) {
      double sum = 0;
      for (int64_t row = range.begin; row < range.end; ++row) {
        float const loss = counts(batch, row) ? row_loss(batch, row) : 0;
        sum += loss;
        if (!attrs_.reduction) {
          losses[row] = loss;
        }
      }
      return sum;
    });
    if (attrs_.reduction) {
      *losses = static_cast<float>(total / batch.denominator);
    }
  }

  void backward(CallContext const &context, BackwardTensors const &tensors) const override {
    Batch const batch = batch_of(context, tensors.forward);
    auto const *const dy = static_cast<float const *>(tensors.output_gradients[0].data);
    threads_.split(batch.rows, 4 * batch.classes, [&](Range range) {
      for (int64_t row = range.begin; row < range.end; ++row) {
        auto const scale = static_cast<float>(dy[attrs_.reduction ? 0 : row] / batch.denominator);
        int64_t const start = row * batch.classes;
        if (logit_mode_) {
          logit_gradient(batch, row, scale,
                         Target{tensors.input_gradients[0], logit_mode_} + start);
        }
        if (target_mode_) {
          Target const to = Target{tensors.input_gradients[1], target_mode_} + start;
          Vec const factor = splat((smoothing_ - 1) * scale);
          for_vectors(0, batch.classes, [&](auto at) PLAIT_INLINE {
            to.store(at, factor * batch.saved[row].log_softmax(batch.logits[at + start]));
          });
        }
      }
    });
  }

private:
  struct Batch {
    int64_t rows;
    int64_t classes;
    Source logits;
    Source probabilities;
    Indices ids;
    LogSumExp *saved;
    double denominator = 1;
  };

  Batch batch_of(CallContext const &context, ForwardTensors const &tensors) const {
    int64_t const classes = tensors.inputs[0].dims()[dim_];
    Batch batch{tensors.inputs[0].size() / classes,
                classes,
                tensors.inputs[0],
                tensors.inputs[1],
                Indices{tensors.inputs[1]},
                tensors.saved.empty() ? nullptr : static_cast<LogSumExp *>(tensors.saved[0].data)};
    int64_t counted = 0;
    for (int64_t row = 0; row < batch.rows; ++row) {
      if (counts(batch, row)) {
        ++counted;
      } else if (batch.ids[row] != attrs_.ignore_index) {
        report_bad_index(context, source_, batch.ids[row], classes);
      }
    }
    if (attrs_.reduction == LossReduction::mean) {
      batch.denominator = static_cast<double>(counted);
    }
    return batch;
  }

  bool counts(Batch const &batch, int64_t row) const {
    return !has_ids_ ||
           (batch.ids[row] != attrs_.ignore_index && in_range(batch.ids[row], batch.classes));
  }

  /// The target distribution after smoothing; for ids, without the share of the right class.
  template <class At>
  HWY_INLINE Vec spread(Batch const &batch, At at) const {
    Vec const even = splat(smoothing_ / static_cast<float>(batch.classes));
    return has_ids_ ? even : hn::MulAdd(batch.probabilities[at], splat(1 - smoothing_), even);
  }

  float row_loss(Batch const &batch, int64_t row) const {
    int64_t const start = row * batch.classes;
    LogSumExp const total = LogSumExp::of(batch.logits + start, batch.classes);
    if (batch.saved != nullptr) {
      batch.saved[row] = total;
    }
    double loss = 0;
    if (has_ids_) {
      loss = (1 - smoothing_) * (total.max - batch.logits[start + batch.ids[row]] + total.log_sum);
    }
    // Skipped when it is all zeros, since a masked class has a logit of -infinity.
    if (!has_ids_ || smoothing_ > 0) {
      loss -= sum_vectors(start, start + batch.classes, [&](auto at) PLAIT_INLINE {
        return spread(batch, at) * total.log_softmax(batch.logits[at]);
      });
    }
    return static_cast<float>(loss);
  }

  void logit_gradient(Batch const &batch, int64_t row, float scale, Target dx) const {
    if (!counts(batch, row)) {
      for_vectors(0, batch.classes, [&](auto at) PLAIT_INLINE { dx.store(at, zero()); });
      return;
    }
    int64_t const start = row * batch.classes;
    double const mass =
        has_ids_ ? 1 : sum_vectors(start, start + batch.classes, [&](auto at) PLAIT_INLINE {
          return spread(batch, at);
        });
    int64_t const id = has_ids_ ? batch.ids[row] : -1;
    LogSumExp const total = batch.saved[row];
    for_vectors(0, batch.classes, [&](auto at) PLAIT_INLINE {
      Vec target = spread(batch, at + start);
      if (in_range(id - at.index, lanes)) {
        Mask const right = hn::Iota(floats, 0) == splat(static_cast<float>(id - at.index));
        target = target + hn::IfThenElseZero(right, splat(1 - smoothing_));
      }
      Vec const probability = exp(total.log_softmax(batch.logits[at + start]));
      dx.store(at, (probability * splat(static_cast<float>(mass)) - target) * splat(scale));
    });
  }

  CrossEntropyAttrs attrs_;
  Threads threads_;
  uint64_t source_;
  int dim_;
  bool has_ids_;
  float smoothing_;
  std::optional<GradientMode> logit_mode_;
  std::optional<GradientMode> target_mode_;
  SharedSum total_;
};

KernelPtr make(CrossEntropyAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return std::make_unique<CrossEntropy>(attrs, threads, setup);
}

} // namespace
} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(make);

KernelPtr make_kernel(CrossEntropyAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return HWY_DYNAMIC_DISPATCH(make)(attrs, threads, setup);
}

} // namespace plait::cpu
#endif
