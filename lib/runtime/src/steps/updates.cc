#include "plait/op-attrs/format.h"
#include "steps/lower.h"

namespace plait {
namespace {

UpdateStep make_update(StepList &steps, OptimizerAttrs const &optimizer, ValueId weight,
                       ValueId gradient, NarrowCopies const &copies) {
  check_optimizer(optimizer);
  WeightUpdate update{weight, gradient};
  for (std::string_view const state : state_names(optimizer)) {
    update.state.push_back(steps.add({.name = fmt::format("{}/{}", steps[weight].name, state),
                                      .shape = {steps[weight].shape.dims, DType::float32},
                                      .storage = Storage::variable}));
  }
  if (auto const copy = copies.find(weight); copy != copies.end()) {
    update.copy = copy->second;
  }
  return {optimizer, {std::move(update)}, steps[weight].name};
}

/// One step for all the weights that share their optimizer's settings.
std::vector<UpdateStep> joined(std::vector<UpdateStep> const &updates) {
  std::vector<UpdateStep> groups;
  for (UpdateStep const &update : updates) {
    auto const group = std::ranges::find(groups, update.optimizer, &UpdateStep::optimizer);
    if (group == groups.end()) {
      groups.push_back(update);
    } else {
      group->weights.push_back(update.weights.front());
    }
  }
  for (UpdateStep &group : groups) {
    if (group.weights.size() > 1) {
      group.subject += fmt::format(" and {} more", group.weights.size() - 1);
    }
  }
  return groups;
}

/// For each gradient, the last step of the pass that writes it.
std::map<ValueId, size_t> last_writes(StepList &steps) {
  std::map<ValueId, size_t> last;
  std::vector<Step> const &pass = steps[Phase::pass];
  for (size_t i = 0; i < pass.size(); ++i) {
    if (auto const *const copy = std::get_if<CopyStep>(&pass[i])) {
      last[copy->to.value] = i;
    } else if (auto const *const backward = std::get_if<BackwardStep>(&pass[i])) {
      Call const &call = steps.calls[backward->call];
      for (auto const *const targets : {&call.input_gradients, &call.weight_gradients}) {
        for (std::optional<GradientTarget> const &target : *targets) {
          if (target) {
            last[target->value] = i;
          }
        }
      }
    }
  }
  return last;
}

/// Each update follows the last step that writes its gradient, which is also the last that reads
/// the weight. The gradient is then still in the cache, and its memory is free soonest.
void interleave(StepList &steps, std::vector<UpdateStep> const &updates) {
  std::map<ValueId, size_t> const last = last_writes(steps);
  std::vector<Step> const pass = std::exchange(steps[Phase::pass], {});
  size_t first_allowed = 0;
  for (size_t i = 0; i < pass.size(); ++i) {
    first_allowed = std::holds_alternative<CheckFiniteStep>(pass[i]) ? i : first_allowed;
  }
  std::vector<std::vector<Step>> after(pass.size());
  for (UpdateStep const &update : updates) {
    after[std::max(last.at(update.weights.front().gradient), first_allowed)].emplace_back(update);
  }
  for (size_t i = 0; i < pass.size(); ++i) {
    steps[Phase::pass].push_back(pass[i]);
    std::ranges::move(after[i], std::back_inserter(steps[Phase::pass]));
  }
}

} // namespace

NarrowCopies add_narrow_copies(StepList &steps) {
  NarrowCopies copies;
  for (Call &call : steps.calls) {
    if (!info_of(call.attrs).is_product || call.weights.empty()) {
      continue;
    }
    ValueId &weight = call.weights[0];
    TensorShape const wanted = steps.signature(call).weights[0].shape;
    if (steps[weight].storage != Storage::variable || steps[weight].shape.dtype != DType::float32 ||
        wanted.dtype == DType::float32) {
      continue;
    }
    if (!copies.contains(weight)) {
      copies[weight] = steps.add({.name = fmt::format("{}.{}", steps[weight].name, wanted.dtype),
                                  .shape = wanted,
                                  .storage = Storage::lasting});
      steps[Phase::refresh].emplace_back(
          CopyStep{weight, {copies[weight], GradientMode::overwrite}});
    }
    if (steps[copies[weight]].shape == wanted) {
      weight = copies[weight];
    }
  }
  return copies;
}

void add_updates(StepList &steps, CompileOptions const &options, WeightGradients const &gradients,
                 NarrowCopies const &copies, DeviceKind device) {
  std::vector<UpdateStep> updates;
  std::vector<ValueId> all_gradients;
  for (auto const &[weight, gradient] : gradients) {
    updates.push_back(
        make_update(steps, options.optimizers.at(steps[weight].name), weight, gradient, copies));
    all_gradients.push_back(gradient);
  }
  bool const waits_for_all = options.accumulates || options.clip_norm;
  // A GPU gains more from one launch than from its cache.
  if (!waits_for_all && device == DeviceKind::cpu) {
    interleave(steps, updates);
    return;
  }
  if (options.clip_norm) {
    require(*options.clip_norm > 0, "clip_norm must be above 0, got {}", *options.clip_norm);
    steps[Phase::end].emplace_back(ClipStep{all_gradients, *options.clip_norm});
  }
  std::ranges::move(joined(updates),
                    std::back_inserter(steps[waits_for_all ? Phase::end : Phase::pass]));
}

} // namespace plait
