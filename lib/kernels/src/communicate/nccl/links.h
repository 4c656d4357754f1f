#pragma once

#include <nccl.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "plait/kernels/communicator.h"

namespace plait::communicate {

/// Throws unless `status` is success, or progress. `action` completes "NCCL cannot ...".
void check_nccl(ncclResult_t status, std::string_view action);

/// One rank's NCCL communicators, for all its groups.
///
/// NCCL's kernels wait for a failed rank for ever, and so does a host that waits for their stream.
/// A thread therefore watches for failures and aborts them. NCCL allows that only while no other
/// thread is inside it, which is why the communicators are non-blocking.
class NcclLinks {
public:
  explicit NcclLinks(Communicator job);
  NcclLinks(NcclLinks const &) = delete;
  NcclLinks &operator=(NcclLinks const &) = delete;
  ~NcclLinks();

  /// Every rank of `group` calls this. The result lives as long as this object.
  ncclComm_t connect(Communicator const &group);

  /// Makes `calls` as one of NCCL's groups, and returns once they are queued.
  template <class Calls>
  void issue(ncclComm_t link, Calls const &calls) {
    auto const grouped = [&] {
      check_nccl(ncclGroupStart(), "start a group of calls");
      try {
        calls();
      } catch (...) {
        static_cast<void>(ncclGroupEnd()); // The first error is the one to tell.
        throw;
      }
      return ncclGroupEnd();
    };
    run(link, "start an operation", std::cref(grouped));
  }

  /// Throws if any rank has failed.
  void poll();

  /// Ends the work of all communicators made here. Any thread may call it.
  void cut(std::string_view reason) noexcept;

private:
  /// Makes the call under the lock, with the GPU current, and waits until `link` has absorbed it.
  void run(ncclComm_t const &link, std::string_view action,
           std::function<ncclResult_t()> const &call);
  void watch(std::stop_token const &stop);

  Communicator job_;
  int exceptions_ = std::uncaught_exceptions();
  std::mutex mutex_;
  std::vector<ncclComm_t> links_;
  std::optional<std::string> why_cut_;
  std::condition_variable_any timer_;
  std::jthread watcher_;
};

} // namespace plait::communicate
