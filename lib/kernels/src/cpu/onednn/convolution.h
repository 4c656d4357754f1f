#pragma once

#include <memory>

#include "cpu/threads.h"
#include "plait/kernels/kernel.h"

namespace plait::cpu {

/// One of the three products of a convolution, through oneDNN. Images are channels-last; the weight
/// is in PyTorch's layout, and is packed for the primitive in scratch memory.
class Convolution {
public:
  enum class Pass : uint8_t { forward, input_gradient, weight_gradient };

  /// The pass writes one of the first three and reads the others.
  struct Data {
    void const *input;
    void const *weight;
    void const *output;
    void const *bias = nullptr; ///< float32; read by the forward pass.
  };

  Convolution(Pass pass, Conv2dAttrs const &attrs, Threads threads, KernelSetup const &setup);
  Convolution(Convolution &&) noexcept;
  Convolution &operator=(Convolution &&) noexcept;
  ~Convolution();

  int64_t scratch_bytes() const;

  void operator()(Dims const &input, Dims const &output, Data const &data,
                  std::byte *scratch) const;

private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

} // namespace plait::cpu
