#pragma once

#include "communicate/mpi/messages.h"
#include "communicate/routes.h"

namespace plait::communicate {

/// Where a reduction receives the other ranks' values.
struct Inbox {
  std::vector<std::byte> bytes;
  std::vector<std::byte const *> inputs;
};

/// One operation as MPI's sends and receives. MPI's own collectives cannot be cancelled, count in
/// `int`, know no 16-bit floats, and sum in an order of their choosing.
///
/// Ranks first announce their calls to each other. Then data moves, for a reduction in rounds: each
/// rank reduces a block of its own slice, and in an all-reduce sends it back during the next round.
class MpiOperation {
public:
  explicit MpiOperation(MPI_Comm ranks) : announcements_(ranks), data_(ranks) {}

  void start(Group const &group, Routes const &routes);

  /// Does what can be done without waiting, and returns whether that was anything. Only the oldest
  /// collective may advance, and of the receives from one rank the oldest that awaits its sender.
  bool advance(Inbox &inbox);

  bool is_done() const { return stage_ == Stage::done; }
  bool is_transfer() const { return routes_.is_transfer(); }
  Announcement const &call() const { return routes_.call; }

  /// The rank, as the job numbers it, whose send this transfer has not heard of yet; or `no_rank`.
  int awaited_sender() const;

  int find_awaited(std::function<bool(int)> const &predicate) const;

  // For giving it up.
  void cancel_receives();
  void let_sends_go() { data_.let_sends_go(); }
  bool is_quiet() { return announcements_.test() && data_.test(); }

private:
  enum class Stage : uint8_t { announcing, moving, done };

  bool hears_from(int peer) const;
  void check_announcements() const;
  void send(std::byte const *operand, Stretch stretch, int peer, Tag tag);
  void receive(Stretch stretch, int peer, Tag tag);
  void post_moves();
  void post_round(Inbox &inbox);
  void reduce_round(Inbox &inbox) const;
  Stretch block_of(Stretch slice, int64_t round) const;

  Group const *group_ = nullptr;
  Routes routes_;
  Stage stage_ = Stage::done;
  int64_t round_ = 0;
  int64_t rounds_ = 0;
  std::vector<Announcement> told_;
  std::vector<Announcement> heard_;
  Messages announcements_;
  Messages data_;
};

} // namespace plait::communicate
