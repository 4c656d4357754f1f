// Included once for each SIMD target.
#if defined(PLAIT_BROADCAST_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_BROADCAST_INL_H
#undef PLAIT_BROADCAST_INL_H
#else
#define PLAIT_BROADCAST_INL_H
#endif

#include "cpu/simd/vector-inl.h"
#include "cpu/threads.h"
#include "memory/strided_loop.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

/// A run of an operand that either advances with the output or repeats one value.
class BroadcastRun {
public:
  HWY_INLINE BroadcastRun(Source start, int64_t stride)
      : start_(start), repeats_(stride == 0), held_(repeats_ ? splat(start[0]) : zero()) {}

  template <class At>
  HWY_INLINE Vec operator[](At at) const {
    return repeats_ ? held_ : start_[at];
  }

private:
  Source start_;
  bool repeats_;
  Vec held_;
};

/// Calls `body(at, a, b)` for each vector of `output`, with the values of the two floating inputs
/// that are broadcast to it. All three must be in one order.
template <class Body>
void for_broadcast(Threads threads, ConstTensorView const &a, ConstTensorView const &b,
                   ConstTensorView const &output, Body const &body) {
  int const rank = output.shape.rank();
  StridedLoop const loop{output.dims(),
                         output.order,
                         {broadcast_strides(a.dims(), a.order, rank),
                          broadcast_strides(b.dims(), b.order, rank),
                          strides_of(output.dims(), output.order)}};
  threads.split_elements(loop.size(), [&](Range range) {
    loop.for_runs(range.begin, range.end, [&](StridedLoop::Offsets const &start, int64_t count) {
      BroadcastRun const left{Source{a} + start[0], loop.inner_strides()[0]};
      BroadcastRun const right{Source{b} + start[1], loop.inner_strides()[1]};
      for_vectors(0, count, [=, first = start[2]](auto at) PLAIT_INLINE {
        body(at + first, left[at], right[at]);
      });
    });
  });
}

} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
