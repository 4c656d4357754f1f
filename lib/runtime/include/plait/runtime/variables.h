#pragma once

#include <filesystem>
#include <map>

#include "plait/io/array.h"
#include "plait/kernels/tensor.h"
#include "plait/runtime/graph.h"

namespace plait {

/// The named tensors that outlive a step: weights, buffers and optimizer state. Executors share
/// them, and must not outlive them.
class Variables {
public:
  /// `seed` keys the initializers. Memory comes from `allocator`, or else from the device's own.
  explicit Variables(Device device, uint64_t seed = 0,
                     std::optional<Allocator> const &allocator = std::nullopt);
  Variables(Variables const &) = delete;
  Variables &operator=(Variables const &) = delete;
  ~Variables() = default;

  Device const &device() const { return device_; }
  Allocator const &allocator() const { return allocator_; }

  /// The variable, made and initialized first if it is not there. It never moves.
  TensorView declare(VariableOperand const &variable);

  /// The same, but with the values of `array`, which may have another floating dtype.
  void assign(std::string const &name, TensorShape const &shape, Array const &array);

  bool contains(std::string_view name) const { return tensors_.contains(name); }
  std::vector<std::string> names() const;
  int64_t total_bytes() const;

  ConstTensorView read(std::string_view name) const;

  /// Ask again before each change, so that executors know to refresh their copies.
  TensorView write(std::string_view name);

  /// The values on the host. They may be the variable's own memory, and change with it.
  Array to_array(std::string_view name) const;

  /// Grows whenever a variable may have changed.
  uint64_t version() const { return version_; }
  void mark_changed() { ++version_; }

private:
  struct Variable {
    Buffer memory;
    TensorView view;
  };

  TensorView allocate(std::string const &name, TensorShape const &shape);

  Device device_;
  uint64_t seed_;
  Allocator allocator_;
  std::map<std::string, Variable, std::less<>> tensors_;
  uint64_t version_ = 0;
};

/// Sets all the graph's weights and buffers from `arrays`, as a PyTorch state dict names them, or
/// else none. Returns the names that the graph has no use for.
std::vector<std::string> load_weights(Variables &variables, ComputationGraph const &graph,
                                      NamedArrays const &arrays);

/// Writes the graph's weights and buffers as a safetensors file.
void save_weights(Variables &variables, ComputationGraph const &graph,
                  std::filesystem::path const &path);

/// An array as a tensor on the host.
inline ConstTensorView view_of(Array const &array) {
  return {array.bytes.data(), array.shape};
}

/// A row-major copy on the host, in `dtype`, of a tensor on the device. It waits for the device's
/// main stream. A GPU converts in memory from `allocator`, or else from its own.
Array copy_to_array(Device const &device, ConstTensorView const &tensor, DType dtype,
                    std::optional<Allocator> const &allocator = std::nullopt);

} // namespace plait
