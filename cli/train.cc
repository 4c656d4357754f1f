#include <fmt/ranges.h>

#include "history.h"
#include "job.h"
#include "plait/io/file.h"
#include "plait/op-attrs/format.h"
#include "plait/runtime/checkpoint.h"
#include "plait/runtime/trace.h"
#include "progress.h"
#include "signals.h"
#include "terminal.h"

namespace plait::cli {
namespace {

/// Decides when to save, if there is a folder to save to.
class Saver {
public:
  explicit Saver(Options const &options) : every_(options.checkpoint_every) {
    if (options.checkpoint) {
      folder_.emplace(*options.checkpoint);
      require(options.resume || !folder_->has_checkpoint(),
              "{} already holds a checkpoint; give --resume to continue it, or another folder",
              *options.checkpoint);
    }
  }

  void resume(Trainer &trainer, ComputationGraph const &graph) {
    if (std::optional<TrainState> const saved = folder_ ? folder_->resume(trainer) : std::nullopt) {
      warn_if_other_model(*saved, graph);
      saved_step_ = saved->step;
    }
  }

  void save_if_due(Trainer const &trainer) {
    if (every_ ? trainer.state().step % *every_ == 0 : seconds_since(saved_at_) >= interval_) {
      save(trainer);
    }
  }

  void save(Trainer const &trainer) {
    if (!folder_ || trainer.state().step == saved_step_) {
      return;
    }
    Clock::time_point const start = Clock::now();
    folder_->save(trainer);
    // However large the model, saving takes at most a twentieth of the time.
    interval_ = std::max(least_interval, 20 * seconds_since(start));
    saved_at_ = Clock::now();
    saved_step_ = trainer.state().step;
  }

private:
  static constexpr double least_interval = 60;

  std::optional<CheckpointFolder> folder_;
  Options::Count every_;
  int64_t saved_step_ = 0;
  Clock::time_point saved_at_ = Clock::now();
  double interval_ = least_interval;
};

/// "cpu, 4 threads", "cuda:0, NVIDIA H100"
std::string describe_device(Device const &device) {
  int const threads = device.threads();
  return fmt::format("{}, {}", to_string(device.id()),
                     device.id().kind == DeviceKind::cpu
                         ? fmt::format("{} thread{}", threads, threads == 1 ? "" : "s")
                         : printable(device.name()));
}

void introduce(Options const &options, Model const &model, DataSplits const &data,
               Trainer const &trainer) {
  std::vector<std::string> losses;
  for (Loss const &loss : trainer.losses()) {
    losses.push_back(fmt::format("{} on {}", loss.kind, printable(loss.output.value_or(""))));
  }
  print(fmt::format(
      "model      {}: {} weights, {}FLOP a step\n", printable(options.model),
      with_commas(weight_count(model.graph)),
      with_prefix(trainer.program().flops() * static_cast<double>(model.config.micro_batches))));
  print(fmt::format("data       {} samples in batches of {}{}\n", with_commas(data.train->size()),
                    trainer.state().batch_size,
                    data.test ? fmt::format(", and {} to test on", with_commas(data.test->size()))
                              : ""));
  print(fmt::format("loss       {}\noptimizer  {}\nschedule   {}\n", fmt::join(losses, ", "),
                    model.config.optimizer, model.config.schedule));
  print(fmt::format("device     {}, {}{}\n", describe_device(trainer.variables().device()),
                    model.config.precision, options.tf32 ? " with TF32" : ""));
  if (trainer.state().step > 0) {
    print(fmt::format("resuming after step {}\n", trainer.state().step));
  }
}

class Training {
public:
  Training(Options const &options, Trainer &trainer, std::optional<Evaluator> &evaluator,
           Saver &saver)
      : options_(options),
        trainer_(trainer),
        evaluator_(evaluator),
        saver_(saver),
        history_(options.log, trainer.state().step),
        progress_(trainer.state().step, trainer.total_steps()) {
    if (options.trace) {
      trainer.observe([this](StepEvent const &event) { trace_.record(event); });
    }
  }

  void run() {
    Clock::time_point const start = Clock::now();
    int64_t const first_step = trainer_.state().step;
    while (!trainer_.done() && !stop_requested()) {
      step();
    }
    if (int64_t const skipped = trainer_.state().skipped_steps; skipped > 0) {
      progress_.say(fmt::format(
          "{} steps changed nothing, because their float16 gradients were not finite", skipped));
    }
    int64_t const steps = trainer_.state().step - first_step;
    progress_.say(fmt::format("{} {} step{} in {}", trainer_.done() ? "trained" : "stopped after",
                              steps, steps == 1 ? "" : "s",
                              describe_duration(seconds_since(start))));
  }

  /// These are of most use when a run has failed, so they are written then too.
  void write_records() const {
    if (options_.plot) {
      write_file(*options_.plot, plot_losses(history_, options_.model));
    }
    if (options_.trace) {
      write_file(*options_.trace, trace_.to_json());
    }
  }

private:
  void step() {
    Clock::time_point const start = Clock::now();
    trace_.begin();
    StepReport const report = trainer_.step();
    double const seconds = seconds_since(start);
    if (options_.trace) {
      trace_.end(report.step);
    }
    history_.add(report, seconds);
    progress_.update(report, seconds);
    bool const ends_epoch = report.step % trainer_.steps_per_epoch() == 0;
    if (evaluator_ && (ends_epoch || trainer_.done())) {
      Evaluation const result =
          in_context("the test split", [&] { return evaluator_->evaluate(); });
      history_.add(report.step, result);
      progress_.say(fmt::format("{} {}: test {}", ends_epoch ? "epoch" : "step",
                                report.step / (ends_epoch ? trainer_.steps_per_epoch() : 1),
                                describe(result)));
    }
    saver_.save_if_due(trainer_);
  }

  Options const &options_;
  Trainer &trainer_;
  std::optional<Evaluator> &evaluator_;
  Saver &saver_;
  History history_;
  Progress progress_;
  Trace trace_;
};

} // namespace

void train(Options const &options) {
  Model const model = load_model(options);
  Variables variables{open_device(options), model.config.seed};
  DataSplits const data = load_data(options, model);
  require(data.train != nullptr, "{} has only a test split", options.data.value());
  Saver saver{options};
  check_outputs(options);
  use_weights(variables, model.graph, options);

  Trainer trainer{model.graph, model.config, data.train, variables};
  std::optional<Evaluator> evaluator;
  if (data.test && data.test->size() > 0) {
    evaluator.emplace(model.graph, model.config, data.test, variables);
  }
  saver.resume(trainer, model.graph);
  defer_stop_signals();
  introduce(options, model, data, trainer);

  Training training{options, trainer, evaluator, saver};
  auto const keep_results = [&](bool keeps_weights) {
    saver.save(trainer);
    if (options.save && keeps_weights) {
      trainer.check_finite();
      save_weights(variables, model.graph, *options.save);
    }
    training.write_records();
  };
  try {
    training.run();
  } catch (Diverged const &) {
    training.write_records();
    throw;
  } catch (Error const &) {
    // Bad data or a full log is no reason to lose the steps before it.
    keep_results(trainer.done());
    throw;
  }
  keep_results(true);
}

} // namespace plait::cli
