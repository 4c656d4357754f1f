#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "execute/transfers.h"
#include "plait/kernels/stream.h"
#include "plait/runtime/executor.h"
#include "train/objective.h"

namespace plait {

/// Some samples in the graph's formats: in pinned memory on the host, and again on the device,
/// unless that is the host.
class Batch {
public:
  Batch(std::span<Feed const> feeds, int64_t capacity, Variables const &variables);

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

  /// Queues the copy to the device on `stream`.
  void upload(Stream stream);

  /// What is queued on `stream` from now on starts after that copy.
  void hold_back(Stream stream) const { uploaded_.hold_back(stream); }

  ConstTensorView on_host(size_t feed) const;

  void set_inputs(Executor &executor, int64_t first, int64_t count) const;

  /// Refuses targets for which a loss is defined but means nothing.
  void check_targets(std::span<LossTerm const> terms) const;

  /// What the whole batch adds to the term's denominator.
  int64_t units(LossTerm const &term) const;

private:
  void gather(Dataset const &data);
  ConstTensorView on_device(size_t feed, int64_t first, int64_t count) const;

  Device device_;
  std::vector<Feed> feeds_;
  std::vector<Buffer> host_buffers_;
  std::vector<Buffer> device_buffers_; // None if the device is the host.
  std::vector<int64_t> samples_;
  Event uploaded_;
};

/// The batch of each step. A step alone decides its samples, so a run can resume anywhere. While
/// one batch is in use, a thread reads the next and sends it to the device on a stream of its own.
class BatchStream {
public:
  /// `data` must outlive it.
  BatchStream(Dataset const &data, std::span<Feed const> feeds, int64_t batch_size,
              std::optional<uint64_t> shuffle_seed, Variables const &variables);

  int64_t steps_per_epoch() const { return (data_.size() + batch_size_ - 1) / batch_size_; }

  /// Ready for work on the device's main stream, and valid until the next call. The caller waits
  /// for that stream before asking for the following step; for any other step, this waits.
  Batch const &at(int64_t step);

private:
  void read(Batch &batch, int64_t step) const;
  void read_ahead(std::stop_token const &stop);

  Dataset const &data_;
  Device const &device_;
  int64_t batch_size_;
  std::optional<uint64_t> shuffle_seed_;
  OwnedStream copy_stream_;
  Batch current_;
  Batch next_;
  WaitOnExit wait_for_copies_;
  WaitOnExit wait_for_steps_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<int64_t> requested_; // The step that the thread is reading into `next_`.
  std::optional<int64_t> ready_;     // The step that `next_` holds.
  std::jthread reader_;
};

} // namespace plait
