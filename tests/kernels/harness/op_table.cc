#include "kernels/harness/op_table.h"

#include <cmath>

namespace plait::test {

std::vector<OpFamily> &op_families() {
  static std::vector<OpFamily> families;
  return families;
}

std::vector<TensorShape> elementwise_shapes() {
  return {floats(),   floats(0, 3),       floats(1, 7),
          floats(64), floats(3, 5, 2, 7), floats(3, 33, 1001)};
}

std::vector<TensorShape> row_shapes() {
  return {floats(35, 4),   floats(9, 8),    floats(3, 16),   floats(3, 31),
          floats(5, 32),   floats(3, 33),   floats(11, 256), floats(3, 1000),
          floats(3, 1031), floats(2, 8200), floats(1, 8203)};
}

Cases with_other_dtypes(Cases cases) {
  // The integers have more digits than any narrower type.
  std::array<std::tuple<DType, double, double>, 4> const ranges{{{DType::int32, -0x1p31, 0x1p31},
                                                                 {DType::int64, -0x1p52, 0x1p52},
                                                                 {DType::uint8, 0, 256},
                                                                 {DType::boolean, -1, 1}}};
  OpSignature const signature = signature_of(cases[0].attrs, cases[0].inputs);
  for (auto const &[dtype, low, high] : ranges) {
    Case other = cases[0];
    for (size_t i = 0; i < other.inputs.size(); ++i) {
      if (is_floating(other.inputs[i].dtype)) {
        other.inputs[i].dtype = dtype;
        other.values.push_back({signature.inputs[i].name, low, high});
      }
    }
    cases.push_back(other);
  }
  return cases;
}

Values distinct_values() {
  constexpr int count = 1021;
  Values values{"input"};
  for (int i = 0; i < count; ++i) {
    // Of either sign, the 128 bfloat16 values in each of four binades.
    int const code = i * 389 % count;
    values.given.push_back(
        std::ldexp((code % 2 == 0 ? 1 : -1) * (128 + code / 8), -7 - code / 2 % 4));
  }
  return values;
}

} // namespace plait::test
