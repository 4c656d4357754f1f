#pragma once

#include <nccl.h>

#include <map>
#include <memory>
#include <vector>

/// How NCCL's calls meet and compute. Callers hold the stand-in's lock.
namespace plait::emulator::libraries::nccl {

enum class Kind { ALL_REDUCE, REDUCE, BROADCAST, ALL_GATHER, REDUCE_SCATTER, SEND, RECEIVE };

/// One rank's call.
struct Call {
  Kind kind;
  void const *input = nullptr;
  void *output = nullptr;
  size_t count = 0;
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t op = ncclSum;
  int peer = 0; ///< Or the root.
  cudaStream_t stream = nullptr;

  int rank = 0;
  int size = 0;

  /// Its stream copies the input here, and then reaches `arrived`.
  std::shared_ptr<std::vector<char>> snapshot = std::make_shared<std::vector<char>>();
  std::shared_ptr<CUevent_st> arrived;
};

/// A collective's calls by rank, or a send and its receive. Those not yet made are null.
using Match = std::vector<std::shared_ptr<Call const>>;

/// Pairs up the calls of one communicator's ranks, by their order.
class Matcher {
public:
  std::shared_ptr<Match> add(std::shared_ptr<Call const> const &call);

private:
  /// Sender and receiver; both -1 for collectives.
  using Channel = std::pair<int, int>;

  std::map<std::pair<Channel, size_t>, size_t> calls_made_;               // By seat.
  std::map<std::pair<Channel, size_t>, std::shared_ptr<Match>> unfilled_; // By serial number.
};

/// Refuses what the documentation forbids of one call.
void check_arguments(Call const &call);

/// Refuses calls that do not fit together. With the real library they hang or corrupt.
void check_match(Match const &match);

/// Queues the reading of the input. The call's device is current.
void queue_arrival(Call &call);

/// Queues a wait for the other ranks' streams, and then the writing of the output.
void queue_result(Call const &call, Match const &match);

} // namespace plait::emulator::libraries::nccl
