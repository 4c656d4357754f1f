#include "plait/runtime/evaluator.h"

#include "plait/op-attrs/format.h"
#include "plait/runtime/transforms.h"
#include "train/batches.h"
#include "train/metrics.h"

namespace plait {
namespace {

/// Takes a whole dataset through a model in inference mode, a micro-batch at a time.
class Sweep {
public:
  Sweep(ComputationGraph const &model, TrainConfig const &config, Dataset const &data,
        Variables &variables, std::vector<Loss> const &losses)
      : data_(data),
        variables_(variables),
        batch_size_((batch_size_for(model, config) - 1) / config.micro_batches + 1),
        objective_(model, data, batch_size_),
        executor_(compile(attach(losses, config.precision), variables.device()), variables),
        batches_(data, objective_.feeds, batch_size_, std::nullopt, variables) {}

  Objective const &objective() const { return objective_; }
  ConstTensorView output(std::string_view name) { return executor_.output(name); }

  Array to_array(ConstTensorView const &tensor, DType dtype) const {
    return copy_to_array(variables_.device(), tensor, dtype, variables_.allocator());
  }

  /// Calls `body(batch, its first sample)` after each run.
  template <class Body>
  void run(Body const &body) {
    for (int64_t step = 0; step < batches_.steps_per_epoch(); ++step) {
      Batch const &batch = batches_.at(step);
      batch.set_inputs(executor_, 0, batch.size());
      executor_.run();
      executor_.wait();
      body(batch, step * batch_size_);
    }
  }

private:
  ComputationGraph attach(std::vector<Loss> const &losses, DType precision) {
    std::set<std::string> outputs;
    if (losses.empty()) {
      outputs.insert(objective_.model_outputs.begin(), objective_.model_outputs.end());
    }
    for (Loss const &loss : losses) {
      outputs.insert(objective_.add_loss(loss).sum);
      outputs.insert(objective_.terms.front().loss.output.value());
    }
    for (std::string const &name : outputs) {
      objective_.builder.output(objective_.builder.graph().at(name));
    }
    ComputationGraph const graph = objective_.builder.build();
    check_batch_size(graph, data_.size() % batch_size_);
    return with_precision(graph, precision);
  }

  Dataset const &data_;
  Variables const &variables_;
  int64_t batch_size_;
  Objective objective_;
  Executor executor_;
  BatchStream batches_;
};

} // namespace

class Evaluator::Impl {
public:
  Impl(ComputationGraph const &model, TrainConfig const &config,
       std::shared_ptr<Dataset const> data, Variables &variables)
      : data_(std::move(data)),
        sweep_(model, config, *data_, variables, losses_for(model, config, data_->fields())),
        scored_(sweep_.objective().terms.front()),
        metrics_(config.metrics.value_or(default_metrics(scored_.loss.kind))),
        no_sums_(scored_, output_of(model, scored_.loss).shape.dims, metrics_) {}

  Evaluation evaluate() {
    std::vector<LossTerm> const &terms = sweep_.objective().terms;
    std::vector<double> sums(terms.size());
    std::vector<int64_t> units(terms.size());
    MetricSums metric_sums = no_sums_;
    sweep_.run([&](Batch const &batch, int64_t) {
      batch.check_targets(terms);
      for (size_t i = 0; i < terms.size(); ++i) {
        Array const sum = sweep_.to_array(sweep_.output(terms[i].sum), DType::float32);
        sums[i] += view_of(sum).elements<float>().front() *
                   (terms[i].is_batch_mean ? static_cast<double>(batch.size()) : 1);
        units[i] += batch.units(terms[i]);
      }
      if (!metrics_.empty()) {
        Array const output =
            sweep_.to_array(sweep_.output(scored_.loss.output.value()), DType::float32);
        ConstTensorView const given = batch.on_device(scored_.target.value(), 0, batch.size());
        Array const target =
            sweep_.to_array(given, is_index(given.dtype()) ? given.dtype() : DType::float32);
        metric_sums.add(view_of(output), view_of(target));
      }
    });
    Evaluation result;
    for (size_t i = 0; i < terms.size(); ++i) {
      result.loss += terms[i].loss.weight * sums[i] / static_cast<double>(units[i]);
    }
    for (Metric const metric : metrics_) {
      result.metrics.emplace_back(metric, metric_sums.value(metric));
    }
    return result;
  }

private:
  std::shared_ptr<Dataset const> data_;
  Sweep sweep_;
  LossTerm scored_;
  std::vector<Metric> metrics_;
  MetricSums no_sums_;
};

Evaluator::Evaluator(ComputationGraph const &model, TrainConfig const &config,
                     std::shared_ptr<Dataset const> data, Variables &variables) {
  require(data != nullptr, "there is no data to evaluate on");
  check_config(config);
  impl_ = std::make_unique<Impl>(model, config, std::move(data), variables);
}

Evaluator::Evaluator(Evaluator &&) noexcept = default;
Evaluator &Evaluator::operator=(Evaluator &&) noexcept = default;
Evaluator::~Evaluator() = default;

Evaluation Evaluator::evaluate() {
  return impl_->evaluate();
}

bool has_targets(ComputationGraph const &model, TrainConfig const &config, Dataset const &data) {
  return std::ranges::all_of(losses_for(model, config, data.fields()), [&](Loss const &loss) {
    return loss.kind == LossKind::identity ||
           std::ranges::count(data.fields(), loss.target, &DataField::name) > 0;
  });
}

NamedArrays predict(ComputationGraph const &model, TrainConfig const &config, Dataset const &data,
                    Variables &variables) {
  check_config(config);
  Sweep sweep{model, config, data, variables, {}};
  NamedArrays results;
  std::map<std::string, std::byte *> ends;
  sweep.run([&](Batch const &batch, int64_t first) {
    for (std::string const &name : sweep.objective().model_outputs) {
      ConstTensorView const output = sweep.output(name);
      if (output.shape.rank() == 0 && model.outputs().size() > 1) {
        continue;
      }
      require(output.shape.rank() > 0 && output.dims()[0] == batch.size(),
              "output '{}' is {}, which is not one row for each of {} samples", name, output.shape,
              batch.size());
      TensorShape const part{output.dims(), model[model.at(name)].shape.dtype};
      if (first == 0) {
        TensorShape const all{with_leading(data.size(), without_dim(part.dims, 0)), part.dtype};
        auto const buffer = std::make_shared<Buffer>(
            Allocator::host().allocate(static_cast<size_t>(byte_count(all))));
        results[name] = {all, buffer->bytes(), buffer};
        ends[name] = buffer->data();
      }
      require(without_dim(part.dims, 0) == without_dim(results[name].shape.dims, 0),
              "the sizes of output '{}' depend on the size of the batch", name);
      transfer(variables.device(), variables.allocator(), output, {ends[name], part});
      ends[name] += byte_count(part);
    }
  });
  return results;
}

} // namespace plait
