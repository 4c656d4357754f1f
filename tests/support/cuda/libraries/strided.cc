#include "support/cuda/libraries/strided.h"

#include "support/cuda/emulator.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace plait::emulator::libraries {
namespace {

struct Run {
  char const *begin;
  char const *end;
};

template <class Visit>
void for_each_offset(Strided const &view, Visit const &visit) {
  auto const [d0, d1, d2, d3] = view.dims;
  auto const [s0, s1, s2, s3] = view.strides;
  for (int64_t i = 0; i < d0; ++i) {
    for (int64_t j = 0; j < d1; ++j) {
      for (int64_t k = 0; k < d2; ++k) {
        for (int64_t l = 0; l < d3; ++l) {
          visit(i * s0 + j * s1 + k * s2 + l * s3);
        }
      }
    }
  }
}

Run extent_of(Strided const &view) {
  int64_t last = 0;
  for (size_t d = 0; d < 4; ++d) {
    last += (view.dims[d] - 1) * view.strides[d];
  }
  auto const *begin = static_cast<char const *>(view.data);
  return {begin, begin + (last + 1) * size_of(view.element)};
}

/// The gapless stretches of memory that make up the view, by rising address.
std::vector<Run> runs_of(Strided view) {
  std::vector<Run> runs;
  if (view.size() == 0) {
    return runs;
  }
  int64_t length = 1;
  for (int pass = 0; pass < 4; ++pass) {
    for (size_t d = 0; d < 4; ++d) {
      if (view.strides[d] == length) {
        length *= std::exchange(view.dims[d], 1);
      }
    }
  }
  auto const *data = static_cast<char const *>(view.data);
  int64_t bytes = size_of(view.element);
  for_each_offset(view, [&](int64_t offset) {
    runs.push_back({data + offset * bytes, data + (offset + length) * bytes});
  });
  std::ranges::sort(runs, {}, &Run::begin);
  return runs;
}

/// Calls `visit` with a value of the element's C++ type.
template <class Visit>
void with_type(Element element, Visit const &visit) {
  if (element == Element::f16) {
    visit(__half{});
  } else if (element == Element::bf16) {
    visit(__nv_bfloat16{});
  } else {
    visit(float{});
  }
}

} // namespace

int64_t size_of(Element element) {
  return element == Element::f32 ? 4 : element == Element::byte ? 1 : 2;
}

float round_to(Element element, float value) {
  with_type(element, [&]<class T>(T) { value = static_cast<float>(static_cast<T>(value)); });
  return value;
}

void round_to_tf32(std::vector<float> &values) {
  for (float &value : values) {
    if (std::isfinite(value)) {
      value = std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000U) & ~0x1fffU);
    }
  }
}

Strided byte_range(void const *data, size_t bytes) {
  return {data, Element::byte, {1, 1, 1, static_cast<int64_t>(bytes)}, {0, 0, 0, 1}};
}

bool overlap(Strided const &a, Strided const &b) {
  if (a.size() == 0 || b.size() == 0 || extent_of(a).end <= b.data || extent_of(b).end <= a.data) {
    return false;
  }
  std::vector<Run> a_runs = runs_of(a);
  std::vector<Run> b_runs = runs_of(b);
  for (size_t i = 0, j = 0; i < a_runs.size() && j < b_runs.size();) {
    if (a_runs[i].end <= b_runs[j].begin) {
      ++i;
    } else if (b_runs[j].end <= a_runs[i].begin) {
      ++j;
    } else {
      return true;
    }
  }
  return false;
}

bool overlaps_itself(Strided const &view) {
  std::vector<Run> runs = runs_of(view);
  auto reaches_into = [](Run const &run, Run const &next) { return run.end > next.begin; };
  return std::ranges::adjacent_find(runs, reaches_into) != runs.end();
}

std::vector<float> load(Strided const &view) {
  for (Run run : runs_of(view)) {
    note_read(run.begin, run.end - run.begin);
  }
  std::vector<float> values(view.size());
  with_type(view.element, [&]<class T>(T) {
    auto const *from = static_cast<T const *>(view.data);
    float *to = values.data();
    for_each_offset(view, [&](int64_t offset) { *to++ = static_cast<float>(from[offset]); });
  });
  return values;
}

void store(Strided const &view, std::vector<double> const &values) {
  for (Run run : runs_of(view)) {
    note_write(const_cast<char *>(run.begin), run.end - run.begin);
  }
  with_type(view.element, [&]<class T>(T) {
    auto *to = static_cast<T *>(const_cast<void *>(view.data));
    double const *from = values.data();
    for_each_offset(
        view, [&](int64_t offset) { to[offset] = static_cast<T>(static_cast<float>(*from++)); });
  });
}

void blend(std::vector<double> &values, double alpha, double beta, Strided const &prior) {
  if (alpha != 1) {
    for (double &value : values) {
      value *= alpha;
    }
  }
  if (beta != 0) {
    std::vector<float> old = load(prior);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] += beta * old[i];
    }
  }
}

} // namespace plait::emulator::libraries
