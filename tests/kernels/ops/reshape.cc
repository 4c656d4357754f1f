#include "kernels/harness/op_table.h"

namespace plait::test {
namespace {

Cases reshape_cases() {
  return with_other_dtypes({
      {ReshapeAttrs{{-1, 5, 6}}, {floats(4, 3, 2, 5)}},
      {ReshapeAttrs{{5, 2, 3, 2}}, {floats(6, 10)}},
      {ReshapeAttrs{{3, -1}}, {floats(4, 3, 2)}},
      {ReshapeAttrs{}, {floats(1, 1)}},
      {ReshapeAttrs{{1, 1}}, {floats()}},
      {ReshapeAttrs{{2, 0}}, {floats(0, 3)}},
      {ReshapeAttrs{{-1, 29, 19}}, {floats(5, 19, 27, 29)}},
  });
}

Cases flatten_cases() {
  return with_other_dtypes({
      {FlattenAttrs{}, {floats(2, 3, 4, 5)}},
      {FlattenAttrs{0, -1}, {floats(2, 3, 4)}},
      {FlattenAttrs{-3, 2}, {floats(2, 3, 4, 5)}},
      {FlattenAttrs{2, 2}, {floats(1, 3, 4)}},
      {FlattenAttrs{0, 0}, {floats()}},
      {FlattenAttrs{}, {floats(0, 3, 2)}},
      {FlattenAttrs{}, {floats(5, 19, 27, 29)}},
  });
}

template <class Attrs>
void reference(Attrs const &, ReferenceCall const &call) {
  call.outputs[0].values = call.inputs[0].values;
}

OpTests const reshape_tests{reshape_cases, reference<ReshapeAttrs>};
OpTests const flatten_tests{flatten_cases, reference<FlattenAttrs>};

} // namespace

} // namespace plait::test
