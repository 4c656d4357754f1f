#include "train/batches.h"

#include "plait/op-attrs/format.h"

namespace plait {

Batch::Batch(std::span<Feed const> feeds, int64_t capacity, Variables const &variables)
    : device_(variables.device()), feeds_(feeds.begin(), feeds.end()), uploaded_(device_) {
  Allocator const pinned = device_.host_allocator();
  for (Feed const &feed : feeds) {
    auto const bytes = static_cast<size_t>(checked_product(byte_count(feed.sample), capacity));
    host_buffers_.push_back(pinned.allocate(bytes));
    if (pinned.device() != device_.id()) {
      device_buffers_.push_back(variables.allocator().allocate(bytes, device_.stream()));
    }
  }
  samples_.reserve(static_cast<size_t>(capacity));
}

void Batch::gather(Dataset const &data) {
  for (size_t i = 0; i < feeds_.size(); ++i) {
    Feed const &feed = feeds_[i];
    data.gather(
        feed.field, samples_, feed.sample.dtype,
        host_buffers_[i].bytes().first(static_cast<size_t>(byte_count(feed.sample) * size())));
  }
}

void Batch::upload(Stream stream) {
  for (size_t feed = 0; feed < device_buffers_.size(); ++feed) {
    ConstTensorView const from = on_host(feed);
    copy_tensor(device_, stream, from,
                {device_buffers_[feed].data(), from.shape, {}, device_.id()});
  }
  uploaded_.record(stream);
}

ConstTensorView Batch::on_host(size_t feed) const {
  TensorShape const &sample = feeds_[feed].sample;
  return {host_buffers_[feed].data(), {with_leading(size(), sample.dims), sample.dtype}};
}

ConstTensorView Batch::on_device(size_t feed, int64_t first, int64_t count) const {
  TensorShape const &sample = feeds_[feed].sample;
  Buffer const &buffer = (device_buffers_.empty() ? host_buffers_ : device_buffers_)[feed];
  return {buffer.data() + first * byte_count(sample),
          {with_leading(count, sample.dims), sample.dtype},
          {},
          device_.id()};
}

void Batch::set_inputs(Executor &executor, int64_t first, int64_t count) const {
  for (size_t feed = 0; feed < feeds_.size(); ++feed) {
    executor.set_input(feeds_[feed].input, on_device(feed, first, count));
  }
}

void Batch::check_targets(std::span<LossTerm const> terms) const {
  for (LossTerm const &term : terms) {
    if (term.loss.kind != LossKind::binary_cross_entropy) {
      continue;
    }
    ConstTensorView const targets = on_host(term.target.value());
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
    ignored = std::ranges::count(on_host(*term.target).elements<int64_t>(), term.loss.ignore_index);
  }
  return size() * term.units - ignored;
}

BatchStream::BatchStream(Dataset const &data, std::span<Feed const> feeds, int64_t batch_size,
                         std::optional<uint64_t> shuffle_seed, Variables const &variables)
    : data_(data),
      device_(variables.device()),
      batch_size_(batch_size),
      shuffle_seed_(shuffle_seed),
      copy_stream_(device_),
      current_(feeds, batch_size, variables),
      next_(feeds, batch_size, variables),
      wait_for_copies_(device_, copy_stream_.get()),
      wait_for_steps_(device_),
      requested_(0) {
  // The allocator gave the batches' memory to the main stream, whose earlier work may still use it.
  device_.synchronize(device_.stream());
  reader_ = std::jthread{[this](std::stop_token const &stop) { read_ahead(stop); }};
}

void BatchStream::read(Batch &batch, int64_t step) const {
  int64_t const epoch = step / steps_per_epoch();
  int64_t const first = step % steps_per_epoch() * batch_size_;
  batch.read(data_, std::min(batch_size_, data_.size() - first), [&](int64_t i) {
    return shuffle_seed_ ? shuffled_sample(*shuffle_seed_, epoch, data_.size(), first + i)
                         : first + i;
  });
  batch.upload(copy_stream_.get());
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
      // Either batch may be in use: by a copy that is not wanted, or by a step that failed.
      device_.synchronize(copy_stream_.get());
      device_.synchronize(device_.stream());
      read(current_, step);
    }
    current_.hold_back(device_.stream());
    requested_ = step + 1;
  }
  changed_.notify_all();
  return current_;
}

} // namespace plait
