#include "plait/runtime/graph.h"

#include "names.h"
#include "plait/op-attrs/format.h"

namespace plait {

GraphTensor const &ComputationGraph::operator[](TensorId id) const {
  auto const index = static_cast<size_t>(id);
  require(index < tensors_.size(), "tensor {} is not of this graph", index);
  return tensors_[index];
}

std::optional<TensorId> ComputationGraph::find(std::string_view name) const {
  auto const found = by_name_.find(name);
  return found == by_name_.end() ? std::nullopt : std::optional{found->second};
}

TensorId ComputationGraph::at(std::string_view name) const {
  return value_named("tensor", name, by_name_);
}

OpSignature ComputationGraph::signature(Node const &node) const {
  std::vector<TensorShape> shapes;
  shapes.reserve(node.inputs.size());
  for (TensorId const input : node.inputs) {
    shapes.push_back((*this)[input].shape);
  }
  return signature_of(node.attrs, shapes);
}

int64_t weight_count(ComputationGraph const &graph) {
  int64_t count = 0;
  for (GraphTensor const &tensor : graph.tensors()) {
    if (tensor.role == TensorRole::weight) {
      count = checked_sum(count, element_count(tensor.shape.dims));
    }
  }
  return count;
}

} // namespace plait
