#pragma once

#include <mpi.h>

#include <algorithm>
#include <functional>
#include <string_view>
#include <vector>

namespace plait::communicate {

/// Throws unless `status` is success. `action` completes "MPI cannot ...".
void check_mpi(int status, std::string_view action);

/// Messages with one tag between two ranks arrive in order, which is all that matches them.
enum class Tag : int {
  farewell, ///< The rank has ended, or failed.
  announcement,
  data,
  reduced,
  transfer_announcement,
  transfer,
};

/// Sends and receives under way. Those of no bytes are left out, and long ones are cut up.
class Messages {
public:
  explicit Messages(MPI_Comm ranks) : ranks_(ranks) {}

  void send(void const *data, size_t bytes, int peer, Tag tag);
  void receive(void *data, size_t bytes, int peer, Tag tag);

  bool empty() const { return requests_.empty(); }

  /// Whether all are complete, in which case they are forgotten.
  bool test();

  /// The first peer of an incomplete message for which `predicate` holds, or -1.
  int find_awaited(std::function<bool(int)> const &predicate) const;

  void cancel_receives();
  /// MPI cannot cancel them.
  void let_sends_go();

private:
  struct Message {
    int peer;
    bool is_receive;
  };

  MPI_Request *add(int peer, bool is_receive);

  MPI_Comm ranks_;
  std::vector<MPI_Request> requests_;
  std::vector<Message> messages_;
  std::vector<int> completed_;
};

} // namespace plait::communicate
