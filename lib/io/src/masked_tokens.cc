#include "masked_tokens.h"

#include "plait/op-attrs/format.h"

namespace plait::io {
namespace {

class MaskedTokens final : public Dataset {
public:
  MaskedTokens(std::shared_ptr<Dataset const> windows, int32_t mask)
      : windows_(std::move(windows)), mask_(mask), length_(windows_->fields()[0].sample.dims[0]) {}

  int64_t size() const override { return windows_->size(); }
  std::span<DataField const> fields() const override { return windows_->fields(); }

  void gather(size_t field, std::span<int64_t const> samples, DType dtype,
              std::span<std::byte> out) const override {
    require(field < fields().size(), "there is no field {}", field);
    require(is_index(dtype), "masked tokens must be int32 or int64, not {}", dtype);
    windows_->gather(0, samples, dtype, out);
    for (size_t i = 0; i < samples.size(); ++i) {
      auto const start = static_cast<int64_t>(i) * length_;
      if (dtype == DType::int32) {
        mask(field == 1, samples[i], reinterpret_cast<int32_t *>(out.data()) + start);
      } else {
        mask(field == 1, samples[i], reinterpret_cast<int64_t *>(out.data()) + start);
      }
    }
  }

private:
  template <class Token>
  void mask(bool is_target, int64_t sample, Token *tokens) const {
    constexpr Token ignored = -100;
    // The first positions of a shuffle are the chosen ones, so every sample has as many.
    int64_t const chosen = std::max<int64_t>(length_ * 15 / 100, 1);
    auto const position = [&](int64_t rank) { return shuffled_sample(0, sample, length_, rank); };
    if (is_target) {
      for (int64_t rank = chosen; rank < length_; ++rank) {
        tokens[position(rank)] = ignored;
      }
      return;
    }
    for (int64_t rank = 0; rank < chosen; ++rank) {
      if (int64_t const tenth = (sample + rank) % 10; tenth < 9) {
        tokens[position(rank)] = tenth < 8 ? mask_ : tokens[position(length_ - 1 - rank)];
      }
    }
  }

  std::shared_ptr<Dataset const> windows_;
  int32_t mask_;
  int64_t length_;
};

} // namespace

std::shared_ptr<Dataset const> masked_tokens(std::shared_ptr<Dataset const> windows, int32_t mask) {
  return std::make_shared<MaskedTokens>(std::move(windows), mask);
}

} // namespace plait::io
