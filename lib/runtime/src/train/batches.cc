#include "train/batches.h"

#include "plait/op-attrs/format.h"

namespace plait {

Batch::Batch(std::span<Feed const> feeds, int64_t capacity) : feeds_(feeds.begin(), feeds.end()) {
  for (Feed const &feed : feeds) {
    buffers_.push_back(Allocator::host().allocate(
        static_cast<size_t>(checked_product(byte_count(feed.sample), capacity))));
  }
  samples_.reserve(static_cast<size_t>(capacity));
}

void Batch::gather(Dataset const &data) {
  for (size_t i = 0; i < feeds_.size(); ++i) {
    Feed const &feed = feeds_[i];
    data.gather(feed.field, samples_, feed.sample.dtype,
                buffers_[i].bytes().first(static_cast<size_t>(byte_count(feed.sample) * size())));
  }
}

ConstTensorView Batch::view(size_t feed, int64_t first, int64_t count) const {
  TensorShape const &sample = feeds_[feed].sample;
  return {buffers_[feed].data() + first * byte_count(sample),
          {with_leading(count, sample.dims), sample.dtype}};
}

void Batch::set_inputs(Executor &executor, int64_t first, int64_t count) const {
  for (size_t feed = 0; feed < feeds_.size(); ++feed) {
    executor.set_input(feeds_[feed].input, view(feed, first, count));
  }
}

void Batch::check_targets(std::span<LossTerm const> terms) const {
  for (LossTerm const &term : terms) {
    if (term.loss.kind != LossKind::binary_cross_entropy) {
      continue;
    }
    ConstTensorView const targets = view(term.target.value(), 0, size());
    with_element_type(targets.dtype(), [&]<class T>(T) {
      for (T const target : targets.elements<T>()) {
        auto const value = element_cast<float>(target);
        require(value >= 0 && value <= 1,
                "{} needs targets in [0, 1], but '{}' holds {}; for regression, use the loss mse",
                term.loss.kind, term.loss.target, value);
      }
    });
  }
}

int64_t Batch::units(LossTerm const &term) const {
  int64_t ignored = 0;
  if (term.target && feeds_[*term.target].sample.dtype == DType::int64) {
    ignored = std::ranges::count(view(*term.target, 0, size()).elements<int64_t>(),
                                 term.loss.ignore_index);
  }
  return size() * term.units - ignored;
}

BatchStream::BatchStream(std::shared_ptr<Dataset const> data, std::span<Feed const> feeds,
                         int64_t batch_size, std::optional<uint64_t> shuffle_seed)
    : data_(std::move(data)),
      batch_size_(batch_size),
      shuffle_seed_(shuffle_seed),
      current_(feeds, batch_size),
      next_(feeds, batch_size),
      reader_([this](std::stop_token const &stop) { read_ahead(stop); }) {}

void BatchStream::read(Batch &batch, int64_t step) const {
  int64_t const epoch = step / steps_per_epoch();
  int64_t const first = step % steps_per_epoch() * batch_size_;
  batch.read(*data_, std::min(batch_size_, data_->size() - first), [&](int64_t i) {
    return shuffle_seed_ ? shuffled_sample(*shuffle_seed_, epoch, data_->size(), first + i)
                         : first + i;
  });
}

void BatchStream::read_ahead(std::stop_token const &stop) {
  std::unique_lock lock{mutex_};
  while (changed_.wait(lock, stop, [&] { return requested_.has_value(); })) {
    try {
      read(next_, requested_.value());
      ready_ = requested_;
    } catch (std::exception const &) {
      // If that step comes, it reads its batch again and the error reaches the caller.
      ready_.reset();
    }
    requested_.reset();
    changed_.notify_all();
  }
}

Batch const &BatchStream::at(int64_t step) {
  {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [&] { return !requested_; });
    if (std::exchange(ready_, std::nullopt) == step) {
      std::swap(current_, next_);
    } else {
      read(current_, step);
    }
    requested_ = step + 1;
  }
  changed_.notify_all();
  return current_;
}

double host_sum(Device const &device, ConstTensorView const &tensor) {
  // In pieces, so that no memory is needed.
  std::array<float, 1024> piece;
  double sum = 0;
  for (int64_t done = 0; done < tensor.size(); done += std::ssize(piece)) {
    int64_t const count = std::min<int64_t>(std::ssize(piece), tensor.size() - done);
    ConstTensorView const from{static_cast<std::byte const *>(tensor.data) +
                                   done * size_of(tensor.dtype()),
                               {{count}, tensor.dtype()},
                               {},
                               tensor.device};
    copy_tensor(device, device.stream(), from, {piece.data(), {{count}}});
    device.synchronize(device.stream());
    for (float const value : std::span{piece}.first(static_cast<size_t>(count))) {
      sum += value;
    }
  }
  return sum;
}

} // namespace plait
