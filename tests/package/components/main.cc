#include <array>

#include "plait/op-attrs/op_attrs.h"

// The lowest library links and works without the others.
int main() {
  using namespace plait;
  std::array const inputs{TensorShape{{2, 3}}};
  OpSignature const signature = signature_of(LinearAttrs{.out_features = 5}, inputs);
  return signature.outputs[0].shape.dims == Dims{2, 5} ? 0 : 1;
}
