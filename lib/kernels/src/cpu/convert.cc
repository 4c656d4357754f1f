#include "cpu/convert.h"

#define PLAIT_SIMD_FILE "cpu/convert.cc"
#include "cpu/simd/targets.h"

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

void convert_floats(void const *from, DType from_dtype, void *to, DType to_dtype, int64_t count,
                    bool adds) {
  Source const x{from, from_dtype};
  Target const y{to, to_dtype, adds};
  for_vectors(0, count, [=](auto at) PLAIT_INLINE { y.store(at, x[at]); });
}

} // namespace
} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(convert_floats);

void convert(void const *from, DType from_dtype, void *to, DType to_dtype, int64_t count,
             bool adds) {
  if (from_dtype == to_dtype && !adds) {
    std::memcpy(to, from, static_cast<size_t>(count * size_of(to_dtype)));
  } else if (is_floating(from_dtype) && is_floating(to_dtype)) {
    HWY_DYNAMIC_DISPATCH(convert_floats)(from, from_dtype, to, to_dtype, count, adds);
  } else {
    with_element_type(from_dtype, [&]<class From>(From) {
      with_element_type(to_dtype, [&]<class To>(To) {
        for (int64_t i = 0; i < count; ++i) {
          static_cast<To *>(to)[i] = element_cast<To>(static_cast<From const *>(from)[i]);
        }
      });
    });
  }
}

} // namespace plait::cpu
#endif
