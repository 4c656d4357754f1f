#pragma once

#include "cuda/device/launch.cuh"
#include "plait/kernels/call_context.h"
#include "plait/kernels/tensor.h"

namespace plait::cuda {

/// Elements of int32 or int64.
class Indices {
public:
  Indices() = default;
  explicit Indices(ConstTensorView const &view)
      : data_(view.data), is_wide_(view.dtype() == DType::int64) {}

  constexpr explicit operator bool() const { return data_ != nullptr; }

  PLAIT_DEVICE int64_t operator[](int64_t at) const {
    return is_wide_ ? static_cast<int64_t const *>(data_)[at]
                    : static_cast<int32_t const *>(data_)[at];
  }

private:
  void const *data_ = nullptr;
  bool is_wide_ = false;
};

/// True for the one thread that may now fill in the record, if it held no fault.
PLAIT_DEVICE bool claim(FaultRecord &record, Fault fault) {
  constexpr auto none = static_cast<unsigned>(Fault::none);
  return atomicCAS(reinterpret_cast<unsigned *>(&record.fault), none,
                   static_cast<unsigned>(fault)) == none;
}

/// Indices that should lie in [0, limit), unless they are `ignored`.
struct CheckedIndices {
  Indices indices;
  int64_t limit;
  StepValues *values;
  uint64_t source;
  std::optional<int64_t> ignored;

  PLAIT_DEVICE int64_t operator[](int64_t at) const { return indices[at]; }
  PLAIT_DEVICE bool in_range(int64_t index) const { return index >= 0 && index < limit; }

  /// Records a fault if `index`, which is one of them, is bad. Whichever thread gets there first
  /// looks for the first bad one, so the report is always the same and good indices cost nothing.
  PLAIT_DEVICE void check(int64_t index) const {
    if (is_bad(index) && claim(values->fault, Fault::index_out_of_range)) {
      int64_t first = 0;
      while (!is_bad(indices[first])) {
        ++first;
      }
      values->fault.source = source;
      values->fault.value = indices[first];
      values->fault.limit = limit;
    }
  }

private:
  PLAIT_DEVICE bool is_bad(int64_t index) const { return !in_range(index) && index != ignored; }
};

} // namespace plait::cuda
