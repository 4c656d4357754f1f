#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "plait/kernels/device.h"

namespace plait::cuda {

class Blas;
class Dnn;

/// One GPU, and its handles on NVIDIA's libraries. Those are slow to make, so they wait until a
/// kernel that needs them is made.
class Gpu {
public:
  /// Throws Unsupported if there is no such GPU, or the kernels cannot run on it.
  Gpu(int index, CudaOptions options);
  Gpu(Gpu const &) = delete;
  Gpu &operator=(Gpu const &) = delete;
  ~Gpu();

  int index() const { return index_; }
  std::string const &name() const { return name_; }
  int64_t memory_bytes() const { return memory_bytes_; }

  /// The GPU must be current.
  Blas const &blas() const;
  Dnn const &dnn() const;

private:
  int index_;
  CudaOptions options_;
  std::string name_;
  int64_t memory_bytes_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Blas const> blas_;
  mutable std::unique_ptr<Dnn const> dnn_;
};

} // namespace plait::cuda
