#include <set>

#include "names.h"
#include "plait/op-attrs/format.h"
#include "steps/lower.h"

namespace plait {
namespace {

/// Reverse-mode differentiation. A value and its aliases share one gradient; the first
/// contribution to it overwrites, and later ones add.
class BackwardBuilder {
public:
  explicit BackwardBuilder(StepList &steps) : steps_(steps), states_(steps.values.size()) {}

  /// Marks an input or weight whose gradient is wanted.
  void want(ValueId source) { state(source).is_wanted = true; }

  /// Marks what depends on those.
  void spread_wants() {
    auto const is_wanted = [&](ValueId id) { return state(id).is_wanted; };
    for (Call const &call : steps_.calls) {
      if (std::ranges::any_of(call.inputs, is_wanted) ||
          std::ranges::any_of(call.weights, is_wanted)) {
        for (ValueId const output : call.outputs) {
          state(output).is_wanted = is_floating(steps_[output].shape.dtype);
        }
      }
    }
  }

  /// Makes a gradient add up over the micro-batches of a step.
  void accumulate(ValueId weight) { state(weight).accumulates = true; }

  void seed(Port const &output) {
    Value given = gradient_like(output.value);
    given.name += ".given";
    given.storage = Storage::lasting;
    ValueId const id = steps_.add(std::move(given));
    steps_.inputs.push_back({gradient_name(output.name), id});
    if (state(output.value).is_wanted) {
      steps_[Phase::pass].emplace_back(CopyStep{id, contribute(output.value)});
    }
  }

  void differentiate(size_t index) {
    Call &call = steps_.calls[index];
    auto const has_gradient = [&](ValueId id) { return is_reached(id); };
    if (call.is_view || std::ranges::none_of(call.outputs, has_gradient)) {
      return;
    }
    for (ValueId const output : call.outputs) {
      bool const floats = is_floating(steps_[output].shape.dtype);
      call.output_gradients.push_back(floats ? std::optional{complete_gradient(output)}
                                             : std::nullopt);
    }
    // A kernel's gradients must not overlap, so a repeated operand's goes by way of a temporary.
    std::set<ValueId> roots;
    std::vector<Step> afterwards;
    auto const target = [&](ValueId operand) -> std::optional<GradientTarget> {
      if (!state(operand).is_wanted) {
        return std::nullopt;
      }
      if (roots.insert(steps_.root(operand)).second) {
        return contribute(operand);
      }
      ValueId const part = steps_.add(gradient_like(operand));
      steps_[part].name += ".part";
      afterwards.emplace_back(CopyStep{part, contribute(operand)});
      return GradientTarget{part, GradientMode::overwrite};
    };
    std::ranges::transform(call.inputs, std::back_inserter(call.input_gradients), target);
    std::ranges::transform(call.weights, std::back_inserter(call.weight_gradients), target);
    std::vector<Step> &pass = steps_[Phase::pass];
    pass.emplace_back(BackwardStep{index});
    pass.insert(pass.end(), afterwards.begin(), afterwards.end());
  }

  bool is_reached(ValueId id) { return state(id).is_reached; }

  /// The gradient, for reading: zeros if nothing has contributed.
  ValueId complete_gradient(ValueId id) {
    if (!is_reached(id)) {
      steps_[Phase::pass].emplace_back(ZeroStep{contribute(id).value});
    }
    return gradient_of(id);
  }

private:
  struct State {
    bool is_wanted = false;
    bool is_reached = false;
    bool accumulates = false;
  };

  State &state(ValueId id) { return states_[static_cast<size_t>(steps_.root(id))]; }

  Value gradient_like(ValueId id) const {
    Value const &value = steps_[id];
    return {.name = gradient_name(value.name),
            .shape = value.shape,
            .order = value.order,
            .may_shrink = value.may_shrink,
            .sized_like = id};
  }

  ValueId gradient_of(ValueId id) {
    if (auto const found = gradients_.find(id); found != gradients_.end()) {
      return found->second;
    }
    Value gradient = gradient_like(id);
    if (std::optional<ValueId> const root = steps_[id].alias_of) {
      gradient.alias_of = gradient_of(*root);
    }
    return gradients_[id] = steps_.add(std::move(gradient));
  }

  GradientTarget contribute(ValueId id) {
    ValueId const gradient = gradient_of(id);
    bool const is_first = !std::exchange(state(id).is_reached, true);
    if (is_first && state(id).accumulates) {
      steps_.make_lasting(gradient);
      steps_[Phase::begin].emplace_back(ZeroStep{gradient});
    }
    return {gradient, is_first && !state(id).accumulates ? GradientMode::overwrite
                                                         : GradientMode::accumulate};
  }

  StepList &steps_;
  std::vector<State> states_;
  std::map<ValueId, ValueId> gradients_;
};

ValueId gradient_source(ComputationGraph const &graph, std::string const &name, bool is_updated) {
  GraphTensor const &tensor = graph[graph.at(name)];
  require(tensor.role == TensorRole::weight || (tensor.role == TensorRole::input && !is_updated),
          "'{}' is a{} {}, so it cannot {}", name, tensor.role == TensorRole::input ? "n" : "",
          tensor.role, is_updated ? "be updated" : "have its gradient kept");
  require(is_floating(tensor.shape.dtype), "'{}' is {}, which has no gradient", name, tensor.shape);
  return value_of(graph.at(name));
}

} // namespace

WeightGradients add_backward(StepList &steps, ComputationGraph const &graph,
                             CompileOptions const &options) {
  require(!options.differentiated.empty() ||
              (options.gradients.empty() && options.optimizers.empty()),
          "gradients and updates need an output to differentiate");
  BackwardBuilder builder{steps};
  auto const want = [&](std::string const &name, bool is_updated) {
    ValueId const source = gradient_source(graph, name, is_updated);
    builder.want(source);
    if (options.accumulates && steps[source].storage == Storage::variable) {
      builder.accumulate(source);
    }
  };
  for (std::string const &name : options.gradients) {
    want(name, false);
  }
  for (auto const &entry : options.optimizers) {
    want(entry.first, true);
  }
  builder.spread_wants();

  for (std::string const &name : options.differentiated) {
    Port const output = steps.outputs[index_named("output", name, steps.outputs)];
    require(is_floating(steps[output.value].shape.dtype),
            "output '{}' is {}, which has no gradient", name, steps[output.value].shape);
    require(std::ranges::count(options.differentiated, name) == 1,
            "output '{}' is differentiated twice", name);
    if (options.checks_finite) {
      steps[Phase::pass].emplace_back(CheckFiniteStep{output.value});
    }
    builder.seed(output);
  }
  for (size_t call = steps.calls.size(); call-- > 0;) {
    builder.differentiate(call);
  }

  WeightGradients gradients;
  for (auto const &entry : options.optimizers) {
    if (ValueId const weight = value_of(graph.at(entry.first)); builder.is_reached(weight)) {
      gradients[weight] = builder.complete_gradient(weight);
    }
  }
  for (std::string const &name : options.gradients) {
    ValueId const gradient = builder.complete_gradient(value_of(graph.at(name)));
    steps.make_lasting(gradient);
    steps.outputs.push_back({gradient_name(name), gradient});
  }
  return gradients;
}

} // namespace plait
