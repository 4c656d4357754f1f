#pragma once

#include <atomic>
#include <deque>

#include "communicate/routes.h"

namespace plait::communicate {

/// Threads' calls that belong together: a collective, or a send (seat 0) and its receive (seat 1).
///
/// Once all seats are taken, the work is blocks that any of the ranks may do. Each begins with its
/// own lane and goes on with the others', so none waits for a rank that is busy elsewhere.
class Meeting {
public:
  /// Which calls belong together. The ranks are those of a transfer.
  struct Key {
    uint64_t group = 0;
    int sender = no_rank;
    int receiver = no_rank;

    bool operator==(Key const &) const = default;
  };

  // The caller holds a lock for these.
  void open(Key key, int seats);
  Key key() const { return key_; }
  int seats() const { return seats_; }
  bool is_taken(int seat) const { return lanes_[seat].job_rank != no_rank; }
  /// Returns how the call disagrees with an earlier one, if it does.
  std::optional<std::string> take(int seat, Group const &group, Routes const &routes);
  /// Whether that was the last rank.
  bool leave() { return --present_ == 0; }
  Announcement const &call(int seat) const { return lanes_[seat].routes.call; }

  bool is_full() const { return is_full_.load(std::memory_order_acquire); }
  bool is_done() const { return is_full() && unfinished_.load(std::memory_order_acquire) == 0; }

  /// Does blocks until none is left or `halted` is set. Returns whether it finished the last one.
  bool work(int seat, std::atomic<bool> const &halted);

private:
  /// What one seat reduces, or else receives.
  struct alignas(64) Lane {
    std::atomic<int64_t> next = 0;
    int64_t count = 0;
    int job_rank = no_rank;
    int rank = 0; // In the group.
    Routes routes;
  };

  bool is_transfer() const { return key_.sender != no_rank; }
  bool sends_to(int seat, int other) const { return !is_transfer() || seat < other; }
  void prepare();
  void reduce_block(Lane const &lane, int64_t first, int64_t count) const;
  void copy_block(int seat, int64_t first, int64_t count) const;

  Key key_;
  int seats_ = 0;
  int present_ = 0;
  std::deque<Lane> lanes_;
  std::vector<std::byte const *> inputs_;
  std::atomic<bool> is_full_ = false;
  std::atomic<int64_t> unfinished_ = 0; // Elements.
};

} // namespace plait::communicate
