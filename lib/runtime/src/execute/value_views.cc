#include "execute/value_views.h"

#include "plait/op-attrs/format.h"

namespace plait {
namespace {

Buffer allocate_arena(Program const &program, Variables const &variables) {
  Device const &device = variables.device();
  require(device.id() == program.impl().device.id(),
          "the program is for {}, but the variables are on {}",
          to_string(program.impl().device.id()), to_string(device.id()));
  // The system grants more memory than it has, and then kills the process that touches it.
  int64_t const needed = checked_sum(program.arena_bytes(), program.variable_bytes());
  require<OutOfMemory>(needed <= device.memory_bytes(),
                       "out of memory: the model needs {} for its variables and {} for a step, "
                       "but {} has {}",
                       format_bytes(program.variable_bytes()), format_bytes(program.arena_bytes()),
                       to_string(device.id()), format_bytes(device.memory_bytes()));
  return variables.allocator().allocate(static_cast<size_t>(program.arena_bytes()),
                                        device.stream());
}

std::string describe_dims(std::vector<InputDim> const &dims) {
  std::string text;
  for (InputDim const &dim : dims) {
    text += fmt::format("{}{}{}{}", text.empty() ? "" : ", ", dim.name,
                        dim.name.empty() ? "" : " <= ", dim.size);
  }
  return "[" + text + "]";
}

} // namespace

ValueViews::ValueViews(Program const &program, Variables &variables)
    : list_(program.impl().list),
      arena_(allocate_arena(program, variables)),
      given_(list_.inputs.size()) {
  Program::Impl const &impl = program.impl();
  for (size_t i = 0; i < list_.values.size(); ++i) {
    Value const &value = list_.values[i];
    TensorView &made =
        views_.emplace_back(TensorView{nullptr, value.shape, value.order, impl.device.id()});
    if (value.storage == Storage::variable && impl.is_used[i]) {
      made = variables.declare({value.name, value.shape, value.initializer});
    } else if (std::optional<int64_t> const offset =
                   impl.offsets[static_cast<size_t>(list_.root(static_cast<ValueId>(i)))]) {
      made.data = arena_.data() + *offset;
    }
  }
}

TensorView const &ValueViews::size_input(size_t port, Dims const &dims) {
  Port const &input = list_.inputs[port];
  if (given_[port] != dims) {
    Value const &value = list_[input.value];
    bool fits = dims.rank() == value.shape.rank();
    for (int dim = 0; fits && dim < dims.rank(); ++dim) {
      bool const varies = value.sized_like ? value.may_shrink : !input.dims[dim].name.empty();
      fits = dims[dim] == value.shape.dims[dim] ||
             (varies && dims[dim] >= 0 && dims[dim] < value.shape.dims[dim]);
    }
    if (!fits) {
      fail("input '{}' must have sizes {}, got {}", input.name,
           value.sized_like ? to_string(value.shape.dims) : describe_dims(input.dims), dims);
    }
    given_[port] = dims;
    view(input.value).shape.dims = dims;
    is_inferred_ = is_inferred_ && value.sized_like;
    is_settled_ = false;
  }
  return view(input.value);
}

void ValueViews::check_named_dims() const {
  std::map<std::string_view, std::pair<int64_t, std::string_view>> seen;
  for (Port const &input : list_.inputs) {
    for (size_t dim = 0; dim < input.dims.size(); ++dim) {
      if (std::string const &name = input.dims[dim].name; !name.empty()) {
        int64_t const size = (*this)[input.value].dims()[static_cast<int>(dim)];
        auto const [first_size, first_input] =
            seen.try_emplace(name, size, input.name).first->second;
        require(size == first_size, "dimension '{}' is {} in input '{}' but {} in input '{}'", name,
                first_size, first_input, size, input.name);
      }
    }
  }
}

void ValueViews::infer_sizes(Call const &call) {
  std::vector<TensorShape> shapes(call.inputs.size());
  std::ranges::transform(call.inputs, shapes.begin(), [&](ValueId id) { return view(id).shape; });
  OpSignature const signature = signature_of(call.attrs, shapes);
  require(signature.outputs.size() == call.outputs.size(), "it would have {} outputs, not {}",
          signature.outputs.size(), call.outputs.size());
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    view(call.outputs[i]).shape = signature.outputs[i].shape;
  }
}

void ValueViews::check_is_set(size_t port) const {
  require(given_[port].has_value(), "input '{}' has not been set", list_.inputs[port].name);
}

void ValueViews::infer_sizes() {
  if (is_inferred_) {
    return;
  }
  for (size_t port = 0; port < given_.size(); ++port) {
    if (!list_[list_.inputs[port].value].sized_like) {
      check_is_set(port);
    }
  }
  check_named_dims();
  for (Call const &call : list_.calls) {
    if (list_[call.outputs[0]].may_shrink) {
      in_context(fmt::format("node '{}'", call.name), [&] { infer_sizes(call); });
    }
  }
  is_inferred_ = true;
}

bool ValueViews::settle() {
  if (is_settled_) {
    return false;
  }
  infer_sizes();
  for (size_t port = 0; port < given_.size(); ++port) {
    check_is_set(port);
    Port const &input = list_.inputs[port];
    if (std::optional<ValueId> const output = list_[input.value].sized_like) {
      require(view(input.value).dims() == view(*output).dims(),
              "input '{}' must have its output's sizes {}, got {}", input.name,
              view(*output).dims(), view(input.value).dims());
    }
  }
  for (size_t i = 0; i < views_.size(); ++i) {
    if (std::optional<ValueId> const like = list_.values[i].sized_like) {
      views_[i].shape.dims = view(*like).dims();
    }
  }
  is_settled_ = true;
  return true;
}

} // namespace plait
