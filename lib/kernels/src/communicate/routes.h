#pragma once

#include "plait/kernels/communicator.h"

namespace plait::communicate {

/// Some of a job's ranks.
struct Group {
  Group(std::vector<int> job_ranks, int own_rank);
  static Group whole(int size, int own_rank);

  int size() const { return static_cast<int>(members.size()); }

  std::vector<int> members; ///< As the job numbers them.
  int rank;
  uint64_t id; ///< A hash of `members`.
};

/// Elements of an operand.
struct Stretch {
  int64_t first = 0;
  int64_t count = 0;
};

/// What one rank tells another of its call, so that a disagreement is seen before data moves.
struct Announcement {
  uint64_t group = 0;
  int64_t count = 0;    ///< Of the whole, where all ranks know it.
  int64_t sends = 0;    ///< To the other rank.
  int64_t receives = 0; ///< From it.
  int32_t root = no_rank;
  CollectiveKind kind{};
  DType dtype{};
  Combiner combiner{};
  bool is_control = false;
};

/// A Collective as what goes to and comes from each rank of the group. Reusing one allocates
/// nothing.
struct Routes {
  /// `is_control` marks an exchange between hosts, which matches no operation on tensors.
  void assign(Group const &group, Collective const &collective, bool is_control = false);

  bool reduces() const;
  bool is_transfer() const { return call.kind == CollectiveKind::send_receive; }
  size_t bytes(int64_t count) const { return static_cast<size_t>(count * size_of(call.dtype)); }
  std::byte const *input_at(int64_t element) const { return input + bytes(element); }
  std::byte *output_at(int64_t element) const { return output + bytes(element); }

  Announcement announcement(int peer) const;

  Announcement call;
  std::byte const *input = nullptr;
  std::byte *output = nullptr;
  int source = no_rank;
  int destination = no_rank;
  /// In a reduction, rank `r` reduces everyone's `sends[r]`. In an all-reduce that comes back as
  /// `receives[r]`.
  std::vector<Stretch> sends;
  std::vector<Stretch> receives;
};

/// What is wrong if the first rank's call is to send to the second's; nothing if they fit. Ranks
/// are numbered as the job does.
std::optional<std::string> disagreement(int sender, Announcement const &sent, int receiver,
                                        Announcement const &expected);

/// "all_reduce (sum) of 6 float32"
std::string describe(Announcement const &call);

} // namespace plait::communicate
