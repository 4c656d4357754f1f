#include "kernels/harness/op_table.h"

namespace plait::test {

std::vector<OpFamily> &op_families() {
  static std::vector<OpFamily> families;
  return families;
}

std::vector<TensorShape> elementwise_shapes() {
  return {floats(),   floats(0, 3),       floats(1, 7),
          floats(64), floats(3, 5, 2, 7), floats(3, 33, 1001)};
}

} // namespace plait::test
