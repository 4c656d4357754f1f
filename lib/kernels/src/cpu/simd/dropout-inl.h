// Included once for each SIMD target.
#if defined(PLAIT_DROPOUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_DROPOUT_INL_H
#undef PLAIT_DROPOUT_INL_H
#else
#define PLAIT_DROPOUT_INL_H
#endif

#include "cpu/simd/vector-inl.h"
#include "random/philox.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

/// Dropout's factor, 0 or 1 / (1 - p), at any position of a tensor. Backward makes it again, which
/// is cheaper than storing it.
class DropoutMask {
public:
  DropoutMask(double p, uint64_t source, StepValues const &values)
      : p_(static_cast<float>(p)),
        scale_(p < 1 ? static_cast<float>(1 / (1 - p)) : 0),
        key_(philox_key(values.seed, source)),
        step_(static_cast<uint64_t>(values.step)) {}

  /// Calls `body(at, factors)` for the vectors of [0, count), which start at `position`.
  template <class Body>
  HWY_INLINE void for_factors(int64_t position, int64_t count, Body const &body) const {
    std::array<uint32_t, chunk + 8 * lanes> words;
    for (int64_t done = 0; done < count; done += chunk) {
      int64_t const skipped = (position + done) % 4;
      int64_t const length = std::min(chunk, count - done);
      generate((position + done) / 4, round_up_to_lanes(length) + skipped, words.data());
      for_vectors(0, length, [&](auto at) PLAIT_INLINE {
        auto const top = hn::ShiftRight<8>(hn::LoadU(half::bits, &words[skipped + at.index]));
        Vec const unit = hn::ConvertTo(floats, hn::BitCast(ints, top)) * splat(0x1p-24F);
        body(at + done, hn::IfThenElseZero(unit >= splat(p_), splat(scale_)));
      });
    }
  }

private:
  static constexpr int64_t chunk = 1024;

  /// At least `count` words of `random_block`, from `block` on.
  HWY_NOINLINE void generate(int64_t block, int64_t count, uint32_t *words) const {
#if HWY_TARGET == HWY_SCALAR
    for (int64_t i = 0; i < count; i += 4) {
      std::ranges::copy(random_block(key_, step_, static_cast<uint64_t>(block++)), words + i);
    }
#else
    // A word is the low half of a 64-bit lane, so one multiplication gives both halves of a
    // product.
    constexpr hn::Repartition<uint64_t, decltype(floats)> pairs;
    auto const wide = [&](uint64_t value) { return hn::Set(pairs, value); };
    auto const times = [&](auto v, uint32_t factor) {
      return hn::MulEven(hn::BitCast(half::bits, v), hn::Set(half::bits, factor));
    };
    auto const joined = [&](auto low, auto high) {
      return hn::Or(hn::And(low, wide(UINT32_MAX)), hn::ShiftLeft<32>(high));
    };
    for (int64_t i = 0; i < count; i += 2 * lanes) {
      auto w0 = hn::Iota(pairs, static_cast<uint64_t>(block + i / 4));
      auto w1 = hn::ShiftRight<32>(w0);
      auto w2 = wide(step_);
      auto w3 = wide(step_ >> 32U);
      HWY_UNROLL(10)
      for (uint64_t round = 0; round < philox_rounds; ++round) {
        auto const a = times(w0, philox_multipliers[0]);
        auto const b = times(w2, philox_multipliers[1]);
        w0 = hn::Xor(hn::ShiftRight<32>(b), hn::Xor(w1, wide(key_ + round * philox_key_steps[0])));
        w2 = hn::Xor(hn::ShiftRight<32>(a),
                     hn::Xor(w3, wide((key_ >> 32U) + round * philox_key_steps[1])));
        w1 = b;
        w3 = a;
      }
      std::array<uint64_t, lanes> blocks;
      hn::StoreInterleaved2(joined(w0, w1), joined(w2, w3), pairs, blocks.data());
      std::memcpy(words + i, blocks.data(), sizeof(blocks));
    }
#endif
  }

  float p_;
  float scale_;
  uint64_t key_;
  uint64_t step_;
};

} // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
