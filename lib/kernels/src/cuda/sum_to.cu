#include "cuda/sum_to.h"

#include "common/sum_passes.h"
#include "cuda/device/column_sums.cuh"
#include "cuda/device/row_reducer.cuh"

namespace plait::cuda {
namespace {

PLAIT_KERNEL scale_elements(Source x, float scale, Target y, int64_t count) {
  for (PackAt const at : own_packs(count)) {
    y.store(at, x[at] * scale);
  }
}

struct ColumnTerms {
  Source x;

  PLAIT_DEVICE auto of_column(PackAt) const {
    return [this](int64_t, PackAt at) { return std::array{x[at]}; };
  }
};

} // namespace

struct SumTo::Reducers {
  SumPasses passes;
  RowReducer rows;
  ColumnSums<1> columns;
};

SumTo::SumTo(size_t &workspace, int64_t max_elements)
    : reducers_(std::make_shared<Reducers>(
          Reducers{{workspace, max_elements}, RowReducer{workspace}, {workspace, max_elements}})) {}

void SumTo::operator()(CallContext const &context, ConstTensorView const &from,
                       TensorView const &to, GradientMode mode, double scale) const {
  if (from.size() == to.size()) {
    launch(scale_elements, pack_grid(to.size()), context.stream, Source{from},
           static_cast<float>(scale), Target{to, mode}, to.size());
    return;
  }
  reducers_->passes(context, from, to, mode, scale, [&](MiddleSum const &sum) {
    Target const results{sum.to, sum.mode};
    if (sum.inner == 1) {
      reducers_->rows.reduce<Add>(context, sum.outer, sum.count, StoredTerms{sum.from}, results,
                                  sum.scale);
    } else {
      reducers_->columns(context, {sum.count, sum.inner, sum.outer}, ColumnTerms{sum.from},
                         StoreTotals<1>{{results}, sum.scale});
    }
  });
}

} // namespace plait::cuda
