#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "plait/runtime/executor.h"
#include "train/objective.h"

namespace plait {

/// Some samples on the host, in the graph's formats.
class Batch {
public:
  Batch(std::span<Feed const> feeds, int64_t capacity);

  int64_t size() const { return std::ssize(samples_); }

  /// Reads `sample_at(i)` for each i below `count`.
  template <class SampleAt>
  void read(Dataset const &data, int64_t count, SampleAt const &sample_at) {
    samples_.resize(static_cast<size_t>(count));
    for (int64_t i = 0; i < count; ++i) {
      samples_[static_cast<size_t>(i)] = sample_at(i);
    }
    gather(data);
  }

  ConstTensorView view(size_t feed, int64_t first, int64_t count) const;

  void set_inputs(Executor &executor, int64_t first, int64_t count) const;

  /// Refuses targets for which a loss is defined but means nothing.
  void check_targets(std::span<LossTerm const> terms) const;

  /// What the whole batch adds to the term's denominator.
  int64_t units(LossTerm const &term) const;

private:
  void gather(Dataset const &data);

  std::vector<Feed> feeds_;
  std::vector<Buffer> buffers_;
  std::vector<int64_t> samples_;
};

/// The batch of each training step. A step alone decides its samples, so a run can resume anywhere.
/// While one batch is in use, a thread reads the next.
class BatchStream {
public:
  BatchStream(std::shared_ptr<Dataset const> data, std::span<Feed const> feeds, int64_t batch_size,
              std::optional<uint64_t> shuffle_seed);

  int64_t steps_per_epoch() const { return (data_->size() + batch_size_ - 1) / batch_size_; }

  /// Valid until the next call.
  Batch const &at(int64_t step);

private:
  void read(Batch &batch, int64_t step) const;
  void read_ahead(std::stop_token const &stop);

  std::shared_ptr<Dataset const> data_;
  int64_t batch_size_;
  std::optional<uint64_t> shuffle_seed_;
  Batch current_;
  Batch next_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<int64_t> requested_; // The step that the thread is reading into `next_`.
  std::optional<int64_t> ready_;     // The step that `next_` holds.
  std::jthread reader_;
};

/// The sum of a floating tensor on the executor's device.
double host_sum(Device const &device, ConstTensorView const &tensor);

} // namespace plait
