#include "support/cuda/libraries/convolution.h"

#include "support/cuda/libraries/multiply.h"

#include <algorithm>
#include <functional>

namespace plait::emulator::libraries {
namespace {

constexpr int64_t pixels_per_block = 256;

Strided channels_last(Strided view) {
  std::rotate(view.dims.begin() + 1, view.dims.begin() + 2, view.dims.end());
  std::rotate(view.strides.begin() + 1, view.strides.begin() + 2, view.strides.end());
  return view;
}

/// Some consecutive pixels of `y` in one group. Each has a patch of `x`: a row of R * S * C /
/// groups values, so that all three directions are products of matrices.
struct Block {
  int64_t group;
  int64_t first_pixel;
  int64_t pixels;
};

/// Calls `visit(in_patches, in_x)` with the offsets of each filter tap's channels, unless the tap
/// falls on padding. `x` is packed with its channels last.
template <class Visit>
void for_each_tap(Convolution const &c, Block block, Visit const &visit) {
  auto const [images, channels, height, width] = c.x.dims;
  auto const [filters, group_channels, rows, columns] = c.w.dims;
  for (int64_t i = 0; i < block.pixels; ++i) {
    int64_t pixel = block.first_pixel + i;
    int64_t left = pixel % c.y.dims[3] * c.stride[1] - c.padding[1];
    int64_t top = pixel / c.y.dims[3] % c.y.dims[2] * c.stride[0] - c.padding[0];
    int64_t image = pixel / c.y.dims[3] / c.y.dims[2];
    for (int64_t r = 0; r < rows; ++r) {
      int64_t h = top + (c.flips_filter ? rows - 1 - r : r) * c.dilation[0];
      for (int64_t s = 0; s < columns; ++s) {
        int64_t w = left + (c.flips_filter ? columns - 1 - s : s) * c.dilation[1];
        if (h >= 0 && h < height && w >= 0 && w < width) {
          visit(((i * rows + r) * columns + s) * group_channels,
                ((image * height + h) * width + w) * channels + block.group * group_channels);
        }
      }
    }
  }
}

class Convolver {
public:
  explicit Convolver(Convolution const &c)
      : c_(c),
        groups_(c.x.dims[1] / c.w.dims[1]),
        filters_(c.w.dims[0]),
        group_filters_(filters_ / groups_),
        patch_(c.w.size() / filters_),
        x_(operand(c.x)),
        w_(operand(c.w)),
        y_(operand(c.y)),
        sums_(c.result().size()) {}

  void run() {
    int64_t pixels = c_.y.size() / filters_;
    for (int64_t first = 0; first < pixels; first += pixels_per_block) {
      for (int64_t group = 0; group < groups_; ++group) {
        Block block{group, first, std::min(pixels_per_block, pixels - first)};
        switch (c_.direction) {
          case Direction::forward: forward(block); break;
          case Direction::backward_data: backward_data(block); break;
          case Direction::backward_filter: backward_filter(block); break;
        }
      }
    }
    Strided result = channels_last(c_.result());
    blend(sums_, c_.alpha, c_.beta, result);
    store(result, sums_);
  }

private:
  std::vector<float> operand(Strided const &view) const {
    if (&view == &c_.result()) {
      return {};
    }
    std::vector<float> values = load(channels_last(view));
    if (c_.tf32) {
      round_to_tf32(values);
    }
    return values;
  }

  int64_t in_w(Block block) const { return block.group * group_filters_ * patch_; }
  int64_t in_y(Block block) const {
    return block.first_pixel * filters_ + block.group * group_filters_;
  }

  Factor patches_of(Block block) {
    patches_.assign(block.pixels * patch_, 0);
    for_each_tap(c_, block, [&](int64_t in_patches, int64_t in_x) {
      std::copy_n(&x_[in_x], c_.w.dims[1], &patches_[in_patches]);
    });
    return {patches_.data(), patch_, 1};
  }

  void forward(Block block) {
    add_product(block.pixels, group_filters_, patch_, patches_of(block),
                {&w_[in_w(block)], 1, patch_}, &sums_[in_y(block)], filters_);
  }

  void backward_data(Block block) {
    patch_sums_.assign(block.pixels * patch_, 0);
    add_product(block.pixels, patch_, group_filters_, {&y_[in_y(block)], filters_, 1},
                {&w_[in_w(block)], patch_, 1}, patch_sums_.data(), patch_);
    for_each_tap(c_, block, [&](int64_t in_patches, int64_t in_x) {
      double *to = &sums_[in_x];
      std::transform(to, to + c_.w.dims[1], &patch_sums_[in_patches], to, std::plus{});
    });
  }

  void backward_filter(Block block) {
    add_product(group_filters_, patch_, block.pixels, {&y_[in_y(block)], 1, filters_},
                patches_of(block), &sums_[in_w(block)], patch_);
  }

  Convolution const &c_;
  int64_t groups_;
  int64_t filters_;
  int64_t group_filters_;
  int64_t patch_;
  std::vector<float> x_;
  std::vector<float> w_;
  std::vector<float> y_;
  std::vector<double> sums_;
  std::vector<float> patches_;
  std::vector<double> patch_sums_;
};

} // namespace

void convolve(Convolution const &convolution) {
  Convolver(convolution).run();
}

} // namespace plait::emulator::libraries
