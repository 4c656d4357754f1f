#include "plait/runtime/variables.h"

#include <fmt/ranges.h>

#include "execute/transfers.h"
#include "names.h"
#include "plait/io/safetensors.h"
#include "plait/kernels/initialize.h"
#include "plait/op-attrs/format.h"

namespace plait {
namespace {

bool is_variable(GraphTensor const &tensor) {
  return tensor.role == TensorRole::weight || tensor.role == TensorRole::buffer;
}

void check_fits(std::string_view name, TensorShape const &shape, TensorShape const &given) {
  require(given.dims == shape.dims && is_floating(given.dtype) == is_floating(shape.dtype),
          "'{}' must be {}, got {}", name, shape, given);
}

} // namespace

Variables::Variables(Device device, uint64_t seed, std::optional<Allocator> const &allocator)
    : device_(std::move(device)), seed_(seed), allocator_(allocator.value_or(device_.allocator())) {
  require(allocator_.device() == device_.id(), "the allocator is for {}, but the device is {}",
          to_string(allocator_.device()), to_string(device_.id()));
}

TensorView Variables::allocate(std::string const &name, TensorShape const &shape) {
  auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    Buffer memory = allocate_for(shape, allocator_, device_);
    TensorView const view{memory.data(), shape, {}, device_.id()};
    found = tensors_.emplace(name, Variable{std::move(memory), view}).first;
  }
  TensorView const &view = found->second.view;
  require(view.shape == shape, "variable '{}' is {}, but {} is needed", name, view.shape, shape);
  return view;
}

TensorView Variables::declare(VariableOperand const &variable) {
  bool const is_new = !contains(variable.name);
  if (is_new) {
    resolve_initializer(variable.initializer, variable.shape);
  }
  TensorView const view = allocate(variable.name, variable.shape);
  if (is_new) {
    initialize_kernel(device_, device_.stream(), variable.initializer, seed_, variable.name, view);
  }
  return view;
}

void Variables::assign(std::string const &name, TensorShape const &shape, Array const &array) {
  check_fits(name, shape, array.shape);
  transfer(device_, allocator_, view_of(array), allocate(name, shape));
  mark_changed();
}

std::vector<std::string> Variables::names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (auto const &entry : tensors_) {
    names.push_back(entry.first);
  }
  return names;
}

int64_t Variables::total_bytes() const {
  int64_t bytes = 0;
  for (auto const &entry : tensors_) {
    bytes += byte_count(entry.second.view.shape);
  }
  return bytes;
}

ConstTensorView Variables::read(std::string_view name) const {
  return value_named("variable", name, tensors_).view;
}

TensorView Variables::write(std::string_view name) {
  mark_changed();
  return value_named("variable", name, tensors_).view;
}

Array Variables::to_array(std::string_view name) const {
  ConstTensorView const view = read(name);
  if (view.device.kind != DeviceKind::cpu) {
    return copy_to_array(device_, view, view.dtype(), allocator_);
  }
  return {view.shape,
          {static_cast<std::byte const *>(view.data), static_cast<size_t>(byte_count(view.shape))}};
}

std::vector<std::string> load_weights(Variables &variables, ComputationGraph const &graph,
                                      NamedArrays const &arrays) {
  std::vector<std::string> unused;
  for (auto const &[name, array] : arrays) {
    std::optional<TensorId> const id = graph.find(name);
    if (id && is_variable(graph[*id])) {
      check_fits(name, graph[*id].shape, array.shape);
    } else {
      unused.push_back(name);
    }
  }
  std::vector<std::string> missing;
  for (GraphTensor const &tensor : graph.tensors()) {
    // A batch norm's counter affects no result, and many saved models leave it out.
    if (is_variable(tensor) && !arrays.contains(tensor.name) &&
        !tensor.name.ends_with(".num_batches_tracked")) {
      missing.push_back(tensor.name);
    }
  }
  auto const sample = [](std::span<std::string const> names) {
    constexpr size_t shown = 4;
    return fmt::format("'{}'{}", fmt::join(names.first(std::min(names.size(), shown)), "', '"),
                       names.size() > shown ? fmt::format(" and {} more", names.size() - shown)
                                            : "");
  };
  if (!missing.empty()) {
    fail("the model's {} {} missing{}", sample(missing), missing.size() == 1 ? "is" : "are",
         unused.empty() ? "" : "; it has no use for " + sample(unused));
  }
  for (GraphTensor const &tensor : graph.tensors()) {
    if (auto const found = arrays.find(tensor.name); found != arrays.end() && is_variable(tensor)) {
      variables.assign(tensor.name, tensor.shape, found->second);
    }
  }
  return unused;
}

void save_weights(Variables &variables, ComputationGraph const &graph,
                  std::filesystem::path const &path) {
  TensorFile file{.metadata = {{"format", "pt"}}};
  for (GraphTensor const &tensor : graph.tensors()) {
    if (is_variable(tensor)) {
      variables.declare({tensor.name, tensor.shape, tensor.initializer});
      file.tensors[tensor.name] = variables.to_array(tensor.name);
    }
  }
  write_safetensors(path, file);
}

Array copy_to_array(Device const &device, ConstTensorView const &tensor, DType dtype,
                    std::optional<Allocator> const &allocator) {
  TensorShape const shape{tensor.dims(), dtype};
  auto const buffer =
      std::make_shared<Buffer>(Allocator::host().allocate(static_cast<size_t>(byte_count(shape))));
  transfer(device, allocator.value_or(device.allocator()), tensor, {buffer->data(), shape});
  return {shape, buffer->bytes(), buffer};
}

} // namespace plait
