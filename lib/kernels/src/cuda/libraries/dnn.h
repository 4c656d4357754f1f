#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include <cudnn.h>

#include "plait/kernels/device.h"

namespace plait::cuda {

void check(cudnnStatus_t status, std::string_view action);

/// An object of cuDNN's graph API: set its attributes, finalize it, then use or read it.
class Descriptor {
public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return raw_.get(); }

  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
           void const *values);
  void set(cudnnBackendAttributeName_t name, std::span<int64_t const> values) {
    set(name, CUDNN_TYPE_INT64, std::ssize(values), values.data());
  }
  void set(cudnnBackendAttributeName_t name, int64_t value) { set(name, {&value, 1}); }
  /// Keeps `part` alive, since cuDNN may only point at it.
  void set(cudnnBackendAttributeName_t name, Descriptor const &part);
  template <class T>
  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T const &value) {
    set(name, type, 1, static_cast<void const *>(&value));
  }

  void finalize() { check(try_finalize(), "accept a description"); }
  cudnnStatus_t try_finalize() { return cudnnBackendFinalize(raw_.get()); }

  /// Reads at most `most` values, and says how many there are.
  int64_t read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most,
               void *values) const;
  std::vector<Descriptor> read_parts(cudnnBackendAttributeName_t name,
                                     cudnnBackendDescriptorType_t type, int64_t most) const;

private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> raw_;
};

/// A way to run an operation graph.
struct DnnPlan {
  Descriptor descriptor;
  int64_t workspace_bytes;
};

/// A cuDNN handle. It serves one thread at a time, so callers take turns while they queue work.
class Dnn {
public:
  explicit Dnn(CudaOptions options);
  Dnn(Dnn const &) = delete;
  Dnn &operator=(Dnn const &) = delete;
  ~Dnn();

  /// cuDNN's favourite among the plans that repeat bit for bit, sum the plain products in float32,
  /// use TF32 only if that was asked for, and fit the workspace.
  std::optional<DnnPlan> plan(Descriptor const &operation, bool is_float32,
                              int64_t max_workspace) const;

  /// `tensors[i]` is the memory of the tensor whose id is `ids[i]`.
  void run(Stream stream, DnnPlan const &plan, std::span<int64_t const> ids,
           std::span<void *const> tensors, void *workspace) const;

private:
  CudaOptions options_;
  cudnnHandle_t handle_ = nullptr;
  mutable std::mutex mutex_;
};

} // namespace plait::cuda
