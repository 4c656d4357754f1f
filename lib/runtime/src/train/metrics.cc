#include "train/metrics.h"

#include <cmath>

#include "plait/op-attrs/format.h"

namespace plait {
namespace {

bool suits(Metric metric, Loss const &loss, Dims const &output) {
  bool const has_classes = loss.kind == LossKind::cross_entropy;
  switch (metric) {
    case Metric::accuracy: return has_classes || loss.kind == LossKind::binary_cross_entropy;
    case Metric::perplexity: return has_classes;
    case Metric::auc: return !has_classes || output[class_dim(loss, output)] == 2;
    case Metric::mse:
    case Metric::rmse:
    case Metric::mae: break;
  }
  return !has_classes;
}

/// One position's values for all classes.
struct ClassRow {
  float const *first;
  int64_t classes;
  int64_t stride;

  float operator[](int64_t index) const { return first[index * stride]; }

  int64_t best() const {
    int64_t index = 0;
    for (int64_t i = 1; i < classes; ++i) {
      index = (*this)[i] > (*this)[index] ? i : index;
    }
    return index;
  }

  double log_sum_exp(float max) const {
    double sum = 0;
    for (int64_t i = 0; i < classes; ++i) {
      sum += std::exp((*this)[i] - max);
    }
    return max + std::log(sum);
  }

  double surprise_at(ClassRow const &probabilities, double log_sum) const {
    double sum = 0;
    for (int64_t i = 0; i < classes; ++i) {
      sum += probabilities[i] == 0 ? 0 : probabilities[i] * (log_sum - (*this)[i]);
    }
    return sum;
  }
};

} // namespace

std::vector<Metric> default_metrics(LossKind kind) {
  switch (kind) {
    case LossKind::cross_entropy: return {Metric::accuracy};
    case LossKind::binary_cross_entropy: return {Metric::accuracy, Metric::auc};
    case LossKind::mse: return {Metric::rmse, Metric::mae};
    case LossKind::identity: break;
  }
  return {};
}

MetricSums::MetricSums(LossTerm const &term, Dims const &output, std::span<Metric const> metrics)
    : loss_(term.loss),
      wants_likelihood_(std::ranges::count(metrics, Metric::perplexity) > 0),
      wants_scores_(std::ranges::count(metrics, Metric::auc) > 0) {
  for (Metric const metric : metrics) {
    require(term.target && suits(metric, loss_, output),
            "metric {} does not suit a {} loss on an output of {}", metric, loss_.kind, output);
  }
}

void MetricSums::add(ConstTensorView const &output, ConstTensorView const &target) {
  if (loss_.kind == LossKind::cross_entropy) {
    add_classes(output, target);
  } else {
    add_points(output.elements<float>(), target.elements<float>());
  }
}

void MetricSums::add_classes(ConstTensorView const &logits, ConstTensorView const &target) {
  int const dim = class_dim(loss_, logits.dims());
  int64_t const classes = logits.dims()[dim];
  int64_t const stride = strides_of(logits.dims(), {})[dim];
  bool const has_ids = target.dtype() == DType::int64;
  int64_t const positions = logits.size() / classes;
  for (int64_t position = 0; position < positions; ++position) {
    auto const row_of = [&](ConstTensorView const &view) {
      return ClassRow{static_cast<float const *>(view.data) + position / stride * stride * classes +
                          position % stride,
                      classes, stride};
    };
    int64_t const truth =
        has_ids ? static_cast<int64_t const *>(target.data)[position] : row_of(target).best();
    if (has_ids && truth == loss_.ignore_index) {
      continue;
    }
    ClassRow const row = row_of(logits);
    int64_t const guess = row.best();
    count_ += 1;
    correct_ += guess == truth && !std::isnan(row[guess]) ? 1 : 0;
    if (wants_likelihood_) {
      double const log_sum = row.log_sum_exp(row[guess]);
      surprise_ += has_ids ? log_sum - row[truth] : row.surprise_at(row_of(target), log_sum);
    }
    if (wants_scores_) {
      scores_.emplace_back(row[1] - row[0], truth == 1);
    }
  }
}

void MetricSums::add_points(std::span<float const> outputs, std::span<float const> targets) {
  bool const are_logits = loss_.kind == LossKind::binary_cross_entropy;
  for (size_t i = 0; i < outputs.size(); ++i) {
    double const estimate = are_logits ? 1 / (1 + std::exp(-double{outputs[i]})) : outputs[i];
    bool const is_positive = targets[i] > 0.5F;
    count_ += 1;
    correct_ += (is_positive ? estimate > 0.5 : estimate <= 0.5) ? 1 : 0;
    squared_error_ += (estimate - targets[i]) * (estimate - targets[i]);
    absolute_error_ += std::abs(estimate - targets[i]);
    if (wants_scores_) {
      scores_.emplace_back(outputs[i], is_positive);
    }
  }
}

/// The share of (positive, negative) pairs that are in the right order; a tie counts as half.
double MetricSums::area_under_curve() {
  if (std::ranges::any_of(scores_, [](auto const &score) { return std::isnan(score.first); })) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  std::ranges::sort(scores_);
  double negatives = 0;
  double positives = 0;
  double ordered = 0;
  for (size_t i = 0; i < scores_.size();) {
    std::array<double, 2> tied{};
    for (float const score = scores_[i].first; i < scores_.size() && scores_[i].first == score;
         ++i) {
      tied[scores_[i].second ? 1 : 0] += 1;
    }
    ordered += tied[1] * (negatives + tied[0] / 2);
    negatives += tied[0];
    positives += tied[1];
  }
  return ordered / (positives * negatives);
}

double MetricSums::value(Metric metric) {
  switch (metric) {
    case Metric::accuracy: return correct_ / count_;
    case Metric::perplexity: return std::exp(surprise_ / count_);
    case Metric::mse: return squared_error_ / count_;
    case Metric::rmse: return std::sqrt(squared_error_ / count_);
    case Metric::mae: return absolute_error_ / count_;
    case Metric::auc: break;
  }
  return area_under_curve();
}

} // namespace plait
