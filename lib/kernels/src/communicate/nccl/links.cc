#include "communicate/nccl/links.h"

#include "cuda/runtime.h"
#include "plait/op-attrs/format.h"

namespace plait::communicate {
namespace {

constexpr std::chrono::milliseconds watch_interval{20};

ncclResult_t state_of(ncclComm_t link) {
  ncclResult_t state = ncclSuccess;
  ncclResult_t const status = ncclCommGetAsyncError(link, &state);
  return status == ncclSuccess ? state : status;
}

bool is_error(ncclResult_t status) {
  return status != ncclSuccess && status != ncclInProgress;
}

std::string explain(ncclResult_t status, std::string_view action) {
  return fmt::format("NCCL cannot {}: {} ({})", action, ncclGetErrorString(status),
                     ncclGetLastError(nullptr));
}

} // namespace

void check_nccl(ncclResult_t status, std::string_view action) {
  if (is_error(status)) {
    throw Error(explain(status, action));
  }
}

NcclLinks::NcclLinks(Communicator job)
    : job_(std::move(job)), watcher_([this](std::stop_token const &stop) { watch(stop); }) {}

NcclLinks::~NcclLinks() {
  if (std::uncaught_exceptions() > exceptions_) {
    job_.implementation().abandon();
    cut("an exception ended it");
    return;
  }
  try {
    std::unique_lock lock{mutex_};
    std::vector<ncclComm_t> const links = links_;
    lock.unlock();
    // In the order of their making, which all ranks share.
    for (ncclComm_t link : links) {
      run(link, "finish its work", [&] { return ncclCommFinalize(link); });
    }
    lock.lock();
    cuda::CurrentGpu const current{job_.device().id().index};
    while (!links_.empty()) {
      ncclComm_t link = links_.back();
      links_.pop_back();
      check_nccl(ncclCommDestroy(link), "free a communicator");
    }
  } catch (std::exception const &error) {
    job_.abort(error.what());
    cut(error.what());
  }
}

ncclComm_t NcclLinks::connect(Communicator const &group) {
  ncclUniqueId id{};
  ncclComm_t link = nullptr;
  if (group.rank() == 0) {
    run(link, "make an id", [&] { return ncclGetUniqueId(&id); });
  }
  id = group.exchange(id).front();
  run(link, "connect the ranks", [&] {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclResult_t const status =
        ncclCommInitRankConfig(&link, group.size(), id, group.rank(), &config);
    if (link) {
      links_.push_back(link);
    }
    return status;
  });
  return link;
}

void NcclLinks::run(ncclComm_t const &link, std::string_view action,
                    std::function<ncclResult_t()> const &call) {
  ncclResult_t status = ncclInProgress;
  for (bool is_made = false; status == ncclInProgress;) {
    poll();
    try {
      std::scoped_lock const lock{mutex_};
      if (!why_cut_) {
        cuda::CurrentGpu const current{job_.device().id().index};
        status = std::exchange(is_made, true) ? state_of(link) : call();
        check_nccl(status, action);
      }
    } catch (std::exception const &error) {
      job_.abort(error.what());
      cut(error.what());
      throw;
    }
    if (status == ncclInProgress) {
      std::this_thread::yield();
    }
  }
}

void NcclLinks::poll() {
  job_.poll();
  std::unique_lock lock{mutex_};
  if (why_cut_) {
    lock.unlock(); // It never changes once set.
    job_.abort(*why_cut_);
    job_.poll();
    throw RankFailed{job_.rank(), *why_cut_};
  }
}

void NcclLinks::cut(std::string_view reason) noexcept {
  std::scoped_lock const lock{mutex_};
  if (!why_cut_) {
    why_cut_ = reason;
  }
  cuda::CurrentGpu const current{job_.device().id().index, std::nothrow};
  for (ncclComm_t link : std::exchange(links_, {})) {
    static_cast<void>(ncclCommAbort(link)); // There is nothing further to try.
  }
}

void NcclLinks::watch(std::stop_token const &stop) {
  std::unique_lock lock{mutex_};
  std::optional<std::string> reason;
  auto const is_over = [&] { return stop.stop_requested() || why_cut_; };
  while (!reason && !timer_.wait_for(lock, stop, watch_interval, is_over)) {
    for (ncclComm_t link : links_) {
      if (ncclResult_t const state = state_of(link); is_error(state)) {
        reason = explain(state, "finish an operation");
      }
    }
    if (job_.implementation().has_failed()) {
      reason = "another rank failed";
    }
  }
  lock.unlock();
  if (reason) {
    cut(*reason);
  }
}

} // namespace plait::communicate
