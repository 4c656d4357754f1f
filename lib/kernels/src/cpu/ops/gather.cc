#include "cpu/copy.h"
#include "cpu/indices.h"
#include "cpu/ops.h"
#include "dispatch/setup.h"
#include "memory/strided_loop.h"

namespace plait::cpu {
namespace {

class Gather final : public Kernel {
public:
  Gather(GatherAttrs const &attrs, Threads threads, KernelSetup &setup)
      : Kernel(setup),
        threads_(threads),
        source_(name_key(setup.name)),
        dim_(resolve_dim(attrs.dim, setup.inputs[0].shape.rank())) {
    sum_gradient_in_float32(setup.inputs[0]);
    overwrites_ = setup.inputs[0].gradient == GradientMode::overwrite;
    needs.backward_reads_input[1] = true;
  }

  void forward(CallContext const &context, ForwardTensors const &tensors) const override {
    ConstTensorView const &input = tensors.inputs[0];
    report_bad_indices(context, source_, tensors.inputs[1], input.dims()[dim_]);
    with_element_type(input.dtype(), [&]<class T>(T) {
      auto const *const x = static_cast<T const *>(input.data);
      auto *const y = static_cast<T *>(tensors.outputs[0].data);
      for_elements(tensors, [=](int64_t at, int64_t from) { y[at] = from >= 0 ? x[from] : T{}; });
    });
  }

  void backward(CallContext const &, BackwardTensors const &tensors) const override {
    if (overwrites_) {
      fill(threads_, tensors.input_gradients[0], 0);
    }
    with_element_type(tensors.output_gradients[0].dtype(), [&]<class T>(T) {
      auto const *const dy = static_cast<T const *>(tensors.output_gradients[0].data);
      auto *const dx = static_cast<float *>(tensors.input_gradients[0].data);
      for_elements(tensors.forward, [=](int64_t at, int64_t from) {
        if (from >= 0) {
          dx[from] += element_cast<float>(dy[at]);
        }
      });
    });
  }

private:
  /// Calls `body(offset in the output, offset in the input or -1)`. A thread has whole lines along
  /// the gathered dimension, so no two reach the same element of the input.
  template <class Body>
  void for_elements(ForwardTensors const &tensors, Body const &body) const {
    Indices const indices{tensors.inputs[1]};
    int64_t const limit = tensors.inputs[0].dims()[dim_];
    Dims lines = tensors.inputs[1].dims();
    Dims const to = strides_of(lines, {});
    Dims const from = strides_of(tensors.inputs[0].dims(), {});
    int64_t const length = std::exchange(lines[dim_], 1);
    StridedLoop const loop{lines, {}, {to, from}};
    StridedLoop::Offsets const &step = loop.inner_strides();
    // Neighbouring lines go together, unless it is each line that is contiguous.
    int64_t const together = to[dim_] == 1 ? 1 : 256;
    threads_.split(loop.size(), length, [&](Range range) {
      loop.for_runs(range.begin, range.end, [&](StridedLoop::Offsets const &start, int64_t count) {
        for (int64_t first = 0; first < count; first += together) {
          for (int64_t along = 0; along < length; ++along) {
            for (int64_t line = first; line < std::min(first + together, count); ++line) {
              int64_t const at = start[0] + line * step[0] + along * to[dim_];
              int64_t const index = indices[at];
              body(at,
                   in_range(index, limit) ? start[1] + line * step[1] + index * from[dim_] : -1);
            }
          }
        }
      });
    });
  }

  Threads threads_;
  uint64_t source_;
  int dim_;
  bool overwrites_;
};

} // namespace

KernelPtr make_kernel(GatherAttrs const &attrs, Threads threads, KernelSetup &setup) {
  return std::make_unique<Gather>(attrs, threads, setup);
}

} // namespace plait::cpu
