#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

/// Operands in device memory, and their conversion to and from packed host arrays.
namespace plait::emulator::libraries {

enum class Element { f32, f16, bf16, byte };

int64_t size_of(Element element);

/// The nearest value that `element` holds.
float round_to(Element element, float value);

/// Keeps the 10 bits of each mantissa that tensor cores read.
void round_to_tf32(std::vector<float> &values);

struct Strided {
  void const *data = nullptr;
  Element element = Element::f32;
  std::array<int64_t, 4> dims = {1, 1, 1, 1};
  std::array<int64_t, 4> strides = {}; ///< In elements, and not negative.

  int64_t size() const { return dims[0] * dims[1] * dims[2] * dims[3]; }
};

Strided byte_range(void const *data, size_t bytes);

/// These two are exact: views that interleave without sharing a byte do not overlap.
bool overlap(Strided const &a, Strided const &b);
bool overlaps_itself(Strided const &view);

/// For queued work: the elements, with the last dimension running fastest.
std::vector<float> load(Strided const &view);

/// For queued work: the reverse of `load`. It leaves the gaps between elements alone.
void store(Strided const &view, std::vector<double> const &values);

/// For queued work: `values = alpha * values + beta * prior`. A beta of 0 reads nothing.
void blend(std::vector<double> &values, double alpha, double beta, Strided const &prior);

} // namespace plait::emulator::libraries
