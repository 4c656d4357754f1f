#include "cpu/sum_to.h"

#define PLAIT_SIMD_FILE "cpu/sum_to.cc"
#include "cpu/simd/targets.h"

#include "cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t block_width = MiddleSum::block_width;

/// The totals of `rows` for `width` columns, which start at `x` and lie `stride` apart.
void sum_block(Source x, Range rows, int64_t stride, int64_t width, double *totals) {
  if (stride == 1) {
    *totals = sum_vectors(rows.begin, rows.end, [=](auto at) PLAIT_INLINE { return x[at]; });
    return;
  }
  std::array<float, block_width> recent;
  std::fill_n(totals, round_up_to_lanes(width), 0.0);
  add_rows<1>(rows, width, recent.data(), totals,
              [=](int64_t row, auto at) PLAIT_INLINE { return std::array{x[at + row * stride]}; });
}

void sum_middle(Threads threads, MiddleSum const &sum) {
  Source const x = sum.from;
  Target const y{sum.to, sum.mode};
  int64_t const blocks = (sum.inner + block_width - 1) / block_width;
  int64_t const widest = std::min(sum.inner, block_width);
  bool const splits_rows =
      threads.parts(sum.count, widest) > threads.parts(sum.outer * blocks, sum.count * widest);

  auto const run = [&](Range tasks) {
    std::array<double, block_width> own;
    double *const totals = splits_rows ? sum.parts : own.data();
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      int64_t const outer = task / blocks;
      int64_t const column = task % blocks * block_width;
      int64_t const width = std::min(block_width, sum.inner - column);
      int const parts =
          (splits_rows ? threads : Threads{1}).split(sum.count, width, [&](Range rows) {
            sum_block(x + (outer * sum.count * sum.inner + column), rows, sum.inner, width,
                      totals + rows.part * block_width);
          });
      for (int64_t i = 0; i < width; ++i) {
        double total = 0;
        for (int part = 0; part < parts; ++part) {
          total += totals[part * block_width + i];
        }
        y.store(outer * sum.inner + column + i, static_cast<float>(total * sum.scale));
      }
    }
  };
  (splits_rows ? Threads{1} : threads).split(sum.outer * blocks, sum.count * widest, run);
}

} // namespace
} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(sum_middle);

// Each pass at least halves the data.
SumTo::SumTo(size_t &workspace, Threads threads, int64_t max_elements)
    : threads_(threads),
      between_{Scratch<float>{workspace, max_elements / 2}, {workspace, max_elements / 4}},
      parts_(workspace, threads.count() * MiddleSum::block_width) {}

void SumTo::operator()(CallContext const &context, ConstTensorView const &from,
                       TensorView const &to, GradientMode mode, double scale) const {
  int const rank = from.shape.rank();
  auto const size_at = [&](int depth) { return from.dims()[from.order[depth]]; };
  auto const is_summed = [&](int depth) {
    int const dim = from.order[depth] - (rank - to.shape.rank());
    return dim < 0 || to.dims()[dim] == 1;
  };

  // One pass for each run of summed dimensions, from the inside out.
  MiddleSum sum{.from = from, .outer = from.size(), .parts = parts_.in(context)};
  int64_t const results = to.size();
  for (int depth = rank - 1, pass = 0;; ++pass) {
    for (; depth >= 0 && (!is_summed(depth) || size_at(depth) == 1); --depth) {
      sum.inner *= size_at(depth);
      sum.outer /= size_at(depth);
    }
    for (sum.count = 1; depth >= 0 && (is_summed(depth) || size_at(depth) == 1); --depth) {
      sum.count *= size_at(depth);
      sum.outer /= size_at(depth);
    }
    bool const is_last = sum.outer * sum.inner == results;
    sum.to = is_last ? to : TensorView{between_[pass % 2].in(context)};
    sum.mode = is_last ? mode : GradientMode::overwrite;
    sum.scale = is_last ? scale : 1;
    HWY_DYNAMIC_DISPATCH(sum_middle)(threads_, sum);
    if (is_last) {
      return;
    }
    sum.from = sum.to;
  }
}

} // namespace plait::cpu
#endif
