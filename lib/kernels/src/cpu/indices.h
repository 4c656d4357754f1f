#pragma once

#include "plait/kernels/call_context.h"
#include "plait/kernels/tensor.h"

namespace plait::cpu {

/// Elements of int32 or int64.
class Indices {
public:
  explicit Indices(ConstTensorView const &view)
      : data_(view.data), is_wide_(view.dtype() == DType::int64) {}

  int64_t operator[](int64_t at) const {
    return is_wide_ ? static_cast<int64_t const *>(data_)[at]
                    : static_cast<int32_t const *>(data_)[at];
  }

private:
  void const *data_;
  bool is_wide_;
};

inline bool in_range(int64_t index, int64_t limit) {
  return index >= 0 && index < limit;
}

/// Records a bad index unless a fault came before. Call it from one thread.
inline void report_bad_index(CallContext const &context, uint64_t source, int64_t index,
                             int64_t limit) {
  context.values->fault.keep_first({Fault::index_out_of_range, source, index, limit});
}

inline void report_bad_indices(CallContext const &context, uint64_t source,
                               ConstTensorView const &view, int64_t limit) {
  Indices const indices{view};
  for (int64_t i = 0, count = view.size(); i < count; ++i) {
    if (!in_range(indices[i], limit)) {
      report_bad_index(context, source, indices[i], limit);
      return;
    }
  }
}

} // namespace plait::cpu
