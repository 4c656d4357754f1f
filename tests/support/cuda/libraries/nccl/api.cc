// Stands in for NCCL, with each rank on a thread and an emulated device of its own.
//
// NVIDIA's guide lets any call wait for the other ranks before it is queued, and here every call
// does: a blocking communicator blocks, and a non-blocking one stays in progress. So an order of
// calls that could deadlock on GPUs does here, and is refused after a while.

#include "support/cuda/libraries/nccl/calls.h"
#include "support/cuda/libraries/nccl/faults.h"
#include "support/cuda/libraries/stand_in.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

using namespace plait::emulator::libraries;
using namespace plait::emulator::libraries::nccl;

namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::seconds patience{60};

struct Clique {
  std::vector<int> devices; ///< By rank; -1 until it joins.
  int finalized = 0;
  Matcher matcher;
};

struct Issued {
  std::shared_ptr<Call const> call;
  std::shared_ptr<Match> match;
};

} // namespace

struct ncclComm { // NOLINT(readability-identifier-naming)
  std::shared_ptr<Clique> clique;
  int rank = 0;
  bool is_blocking = true;
  bool is_finalized = false;
  ncclResult_t state = ncclInProgress;
  Clock::time_point since = Clock::now();
  std::vector<Issued> pending;

  int size() const { return static_cast<int>(clique->devices.size()); }
  int device() const { return clique->devices[rank]; }
};

namespace {

struct Library {
  std::mutex mutex;
  uint64_t last_id = 0;
  std::map<uint64_t, std::weak_ptr<Clique>> cliques;
  std::set<uintptr_t> live;
  std::string last_error;
};

Library &library() {
  static auto *const instance = new Library;
  return *instance;
}

/// The calling thread's open group.
struct Group {
  int depth = 0;
  ncclComm_t comm = nullptr;
  std::vector<Call> calls;
};

thread_local Group group;

/// NCCL's calls on a communicator work whichever device is current.
class OnDevice {
public:
  explicit OnDevice(int device) {
    cudaGetDevice(&previous_);
    cudaSetDevice(device);
  }
  ~OnDevice() { cudaSetDevice(previous_); }

private:
  int previous_ = 0;
};

template <class Body>
ncclResult_t locked(char const *name, Body const &body) {
  return entry_point(name, [&]() -> ncclResult_t {
    std::scoped_lock const lock{library().mutex};
    try {
      return body();
    } catch (Refusal<ncclResult_t> const &refusal) {
      library().last_error = refusal.reason;
      throw;
    }
  });
}

ncclComm &alive(ncclComm_t comm) {
  refuse_unless(library().live.contains(disguised(comm)), ncclInvalidArgument,
                "the communicator was destroyed, aborted or never made");
  return *comm;
}

ncclComm &idle(ncclComm_t comm) {
  refuse_unless(alive(comm).state != ncclInProgress, ncclInvalidArgument,
                "the communicator's last call is still in progress");
  return *comm;
}

bool others_have_come(ncclComm const &comm) {
  auto const is_filled = [](Issued const &issued) {
    return std::ranges::count(*issued.match, nullptr) == 0;
  };
  return std::ranges::count(comm.clique->devices, -1) == 0 &&
         std::ranges::all_of(comm.pending, is_filled) &&
         (!comm.is_finalized || comm.clique->finalized == comm.size());
}

ncclResult_t advance(ncclComm &comm) {
  if (comm.state != ncclInProgress) {
    return comm.state;
  }
  if (!others_have_come(comm) && Clock::now() < comm.since + patience) {
    return ncclInProgress;
  }
  comm.state = ncclInvalidUsage; // Unless nothing below refuses.
  refuse_unless(others_have_come(comm), ncclInvalidUsage, "rank ", comm.rank,
                " waits for a call that never comes");
  refuse_unless(std::ranges::count(comm.clique->devices, comm.device()) == 1, ncclInvalidUsage,
                "two ranks are on device ", comm.device());
  OnDevice const on_device{comm.device()};
  for (Issued const &issued : std::exchange(comm.pending, {})) {
    check_match(*issued.match);
    queue_result(*issued.call, *issued.match);
  }
  return comm.state = ncclSuccess;
}

ncclResult_t begin_waiting(ncclComm &comm) {
  comm.state = ncclInProgress;
  comm.since = Clock::now();
  return ncclInProgress;
}

/// Ends a call whose locked part returned `status`.
ncclResult_t conclude(char const *name, ncclComm_t comm, ncclResult_t status) {
  while (status == ncclInProgress && comm->is_blocking) {
    std::this_thread::yield();
    status = locked(name, [&] { return advance(alive(comm)); });
  }
  return status;
}

ncclResult_t end_group(char const *name) {
  Group ended = std::exchange(group, {});
  if (ended.calls.empty()) {
    return ncclSuccess;
  }
  ncclResult_t const status = locked(name, [&] {
    ncclComm &comm = idle(ended.comm);
    OnDevice const on_device{comm.device()};
    for (Call &call : ended.calls) {
      queue_arrival(call);
      auto const made = std::make_shared<Call const>(std::move(call));
      comm.pending.push_back({made, comm.clique->matcher.add(made)});
    }
    return begin_waiting(comm);
  });
  return conclude(name, ended.comm, status);
}

ncclResult_t issue(char const *name, ncclComm_t comm, Call call) {
  ncclResult_t const status = locked(name, [&] {
    if (idle(comm).state != ncclSuccess) {
      return comm->state;
    }
    refuse_unless(!comm->is_finalized, ncclInvalidUsage, "the communicator is finalized");
    refuse_unless(group.calls.empty() ||
                      (group.comm == comm && group.calls.front().stream == call.stream),
                  ncclInvalidUsage, "a group on two communicators or streams is not modelled");
    call.rank = comm->rank;
    call.size = comm->size();
    check_arguments(call);
    group.comm = comm;
    group.calls.push_back(std::move(call));
    return ncclSuccess;
  });
  return status == ncclSuccess && group.depth == 0 ? end_group(name) : status;
}

ncclResult_t release(ncclComm &comm) {
  library().live.erase(disguised(&comm));
  delete &comm;
  return ncclSuccess;
}

ncclResult_t tell(char const *name, ncclComm_t comm, int *answer, int (*ask)(ncclComm const &)) {
  return locked(name, [&] {
    *answer = ask(idle(comm));
    return ncclSuccess;
  });
}

} // namespace

void plait::emulator::break_nccl_network(int device) {
  std::scoped_lock const lock{library().mutex};
  library().last_error = "the network is down";
  for (uintptr_t const key : library().live) {
    auto *const comm = reinterpret_cast<ncclComm_t>(~key); // NOLINT(performance-no-int-to-ptr)
    if (comm->device() == device) {
      comm->state = ncclRemoteError;
    }
  }
}

int plait::emulator::live_nccl_communicators() {
  std::scoped_lock const lock{library().mutex};
  return static_cast<int>(library().live.size());
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

char const *ncclGetErrorString(ncclResult_t status) {
  return status == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "invalid usage";
}

char const *ncclGetLastError(ncclComm_t) {
  thread_local std::string copy;
  std::scoped_lock const lock{library().mutex};
  copy = library().last_error;
  return copy.c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  return locked("ncclGetUniqueId", [&] {
    *id = {};
    uint64_t const number = ++library().last_id;
    // At the far end, so that an id that was cut short is refused.
    std::memcpy(std::end(id->internal) - sizeof number, &number, sizeof number);
    library().cliques[number];
    return ncclSuccess;
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  ncclResult_t const status = locked("ncclCommInitRankConfig", [&] {
    ncclConfig_t const fresh = NCCL_CONFIG_INITIALIZER;
    refuse_unless(config == nullptr || (config->magic == fresh.magic && config->size == fresh.size),
                  ncclInvalidArgument, "the configuration lacks NCCL_CONFIG_INITIALIZER");
    refuse_unless(group.depth == 0, ncclInvalidUsage, "joining in a group is not modelled");
    refuse_unless(rank >= 0 && rank < size, ncclInvalidArgument, "rank ", rank, " of ", size);
    uint64_t number = 0;
    std::memcpy(&number, std::end(id.internal) - sizeof number, sizeof number);
    refuse_unless(library().cliques.contains(number), ncclInvalidArgument,
                  "the id is not from ncclGetUniqueId");
    std::shared_ptr<Clique> clique = library().cliques[number].lock();
    if (!clique) {
      library().cliques[number] = clique = std::make_shared<Clique>();
      clique->devices.assign(size, -1);
    }
    refuse_unless(std::ssize(clique->devices) == size && clique->devices[rank] == -1,
                  ncclInvalidUsage, "the ranks disagree on their number, or two are rank ", rank);
    cudaGetDevice(&clique->devices[rank]);
    *comm = new ncclComm{clique, rank, config == nullptr || config->blocking != 0};
    library().live.insert(disguised(*comm));
    return ncclInProgress;
  });
  return conclude("ncclCommInitRankConfig", *comm, status);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(comm, size, id, rank, nullptr);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
  ncclResult_t const status = locked("ncclCommGetAsyncError", [&] {
    alive(comm);
    return ncclSuccess;
  });
  if (status == ncclSuccess) {
    *state = locked("a call in progress", [&] { return advance(alive(comm)); });
  }
  return status;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  ncclResult_t const status = locked("ncclCommFinalize", [&] {
    refuse_unless(!idle(comm).is_finalized, ncclInvalidArgument, "it is finalized already");
    if (comm->state != ncclSuccess) {
      return comm->state;
    }
    comm->is_finalized = true;
    ++comm->clique->finalized;
    return begin_waiting(*comm);
  });
  return conclude("ncclCommFinalize", comm, status);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return locked("ncclCommDestroy", [&] { return release(idle(comm)); });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return locked("ncclCommAbort", [&] { return release(alive(comm)); });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
  return tell("ncclCommCount", comm, count, [](ncclComm const &c) { return c.size(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
  return tell("ncclCommUserRank", comm, rank, [](ncclComm const &c) { return c.rank; });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) {
  return tell("ncclCommCuDevice", comm, device, [](ncclComm const &c) { return c.device(); });
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return entry_point("ncclGroupEnd", [] {
    refuse_unless(group.depth > 0, ncclInvalidUsage, "no group is open");
    return --group.depth == 0 ? end_group("ncclGroupEnd") : ncclSuccess;
  });
}

ncclResult_t ncclAllReduce(void const *input, void *output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return issue("ncclAllReduce", comm,
               {Kind::ALL_REDUCE, input, output, count, type, op, 0, stream});
}

ncclResult_t ncclReduce(void const *input, void *output, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return issue("ncclReduce", comm, {Kind::REDUCE, input, output, count, type, op, root, stream});
}

ncclResult_t ncclReduceScatter(void const *input, void *output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return issue("ncclReduceScatter", comm,
               {Kind::REDUCE_SCATTER, input, output, count, type, op, 0, stream});
}

ncclResult_t ncclAllGather(void const *input, void *output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return issue("ncclAllGather", comm,
               {Kind::ALL_GATHER, input, output, count, type, ncclSum, 0, stream});
}

ncclResult_t ncclBroadcast(void const *input, void *output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return issue("ncclBroadcast", comm,
               {Kind::BROADCAST, input, output, count, type, ncclSum, root, stream});
}

ncclResult_t ncclSend(void const *input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return issue("ncclSend", comm, {Kind::SEND, input, nullptr, count, type, ncclSum, peer, stream});
}

ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return issue("ncclRecv", comm,
               {Kind::RECEIVE, nullptr, output, count, type, ncclSum, peer, stream});
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
