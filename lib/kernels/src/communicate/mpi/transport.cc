// Ranks that are MPI's processes. There is no thread behind them: operations advance during calls.

#include "communicate/transport.h"

#include <chrono>
#include <thread>

#include "communicate/mpi/operation.h"
#include "communicate/mpi/session.h"
#include "communicate/slots.h"
#include "plait/op-attrs/format.h"

namespace plait {
namespace communicate {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// For messages that are on their way when a rank ends or fails.
constexpr auto grace = 2s;

/// A farewell's first byte. A failure's reason follows it, short enough to be sent eagerly.
constexpr char ended = 'e';
constexpr char failed = 'f';
constexpr size_t longest_reason = 2000;

/// Between two attempts. MPI cannot sleep until either of two things happens.
void rest(Clock::duration idle) {
  if (idle > 5ms) {
    std::this_thread::sleep_for(100us);
  } else if (idle > 20us) {
    std::this_thread::yield();
  }
}

template <class Condition>
void wait_briefly(Condition const &condition, Clock::duration limit = grace) {
  for (auto const start = Clock::now(); !condition() && Clock::now() < start + limit;) {
    rest(Clock::now() - start);
  }
}

MPI_Comm duplicate(MPI_Comm ranks) {
  MPI_Comm copy = MPI_COMM_NULL;
  check_mpi(MPI_Comm_dup(ranks, &copy), "duplicate a communicator");
  check_mpi(MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN), "return its errors");
  return copy;
}

Group group_of(MPI_Comm ranks) {
  int rank = 0;
  int size = 0;
  check_mpi(MPI_Comm_rank(ranks, &rank), "tell the rank");
  check_mpi(MPI_Comm_size(ranks, &size), "count the ranks");
  return Group::whole(size, rank);
}

class MpiTransport final : public Transport {
public:
  MpiTransport(std::shared_ptr<MpiSession> session, MPI_Comm ranks)
      : session_(std::move(session)),
        ranks_(duplicate(ranks)),
        job_(group_of(ranks_)),
        farewells_(ranks_),
        ended_at_(job_.members.size()) {}

  /// After a failure the duplicate is kept, so that no later one receives its stray messages.
  ~MpiTransport() override {
    if (std::uncaught_exceptions() > exceptions_) {
      abort("an exception ended it");
    }
    attempt([&] {
      if (mpi_is_running()) {
        part();
      }
    });
  }

  uint64_t start(Group const &group, Routes const &routes) override {
    size_t ticket = 0;
    guarded([&] {
      ticket = operations_.take(ranks_);
      active_.push_back(&operations_[ticket]);
      active_.back()->start(group, routes);
      advance_while_possible();
    });
    return ticket;
  }

  void finish(uint64_t ticket) override {
    guarded([&] { advance_until([&] { return operations_[ticket].is_done(); }); });
    operations_.give_back(ticket);
  }

  void poll() override {
    guarded([&] { advance_while_possible(); });
  }

  void abandon() noexcept override {
    has_abandoned_ = true;
    attempt([&] {
      std::vector<MpiOperation *> const given_up = std::move(active_);
      auto const is_quiet = [&] { return std::ranges::all_of(given_up, &MpiOperation::is_quiet); };
      std::ranges::for_each(given_up, &MpiOperation::cancel_receives);
      // A send that a peer takes up later would read freed memory. Peers that have heard of a
      // failure take up no more.
      wait_briefly(is_quiet, has_failed_ ? 100ms : grace);
      std::ranges::for_each(given_up, &MpiOperation::let_sends_go);
      wait_briefly(is_quiet);
    });
  }

  void abort(std::string_view reason) noexcept override {
    if (has_failed_) {
      return;
    }
    record_failure(job_.rank, reason);
    attempt([&] {
      reason_ = failed + std::string{reason.substr(0, longest_reason)};
      tell_all(reason_);
      wait_briefly([&] { return farewells_.test(); });
    });
  }

  bool has_failed() const noexcept override { return has_failed_; }

private:
  /// Any error of this rank's fails the job, since its peers would wait for it.
  template <class Body>
  void guarded(Body const &body) {
    if (has_abandoned_) {
      abort(dropped_request);
    }
    if (!has_failed_) {
      attempt([&] {
        listen();
        if (!has_failed_) {
          body();
        }
      });
    }
    if (has_failed_) {
      throw RankFailed{*failure_};
    }
  }

  template <class Body>
  void attempt(Body const &body) noexcept {
    try {
      body();
    } catch (std::exception const &error) {
      abort(error.what());
    }
  }

  void record_failure(int rank, std::string_view reason) {
    failure_.emplace(rank, reason);
    has_failed_ = true;
    if (session_) {
      session_->skip_finalizing();
    }
    abandon();
  }

  void tell_all(std::string_view farewell) {
    for (int const peer : job_.members) {
      if (peer != job_.rank) {
        farewells_.send(farewell.data(), farewell.size(), peer, Tag::farewell);
      }
    }
  }

  void listen() {
    constexpr int tag = static_cast<int>(Tag::farewell);
    while (!has_failed_) {
      int has_come = 0;
      MPI_Status status{};
      check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, tag, ranks_, &has_come, &status), "look for messages");
      if (has_come == 0) {
        return;
      }
      std::array<char, longest_reason + 2> text{};
      check_mpi(MPI_Recv(text.data(), text.size(), MPI_BYTE, status.MPI_SOURCE, tag, ranks_,
                         MPI_STATUS_IGNORE),
                "receive");
      if (text[0] == failed) {
        record_failure(status.MPI_SOURCE, &text[1]);
      } else {
        ended_at_[status.MPI_SOURCE] = Clock::now();
      }
    }
  }

  /// Calls `visit` with each operation whose turn it is; see MpiOperation::advance.
  template <class Visit>
  void for_each_due(Visit const &visit) {
    bool is_first_collective = true;
    awaited_senders_.clear();
    for (MpiOperation *const operation : active_) {
      int const sender = operation->awaited_sender();
      if (operation->is_transfer() ? std::ranges::count(awaited_senders_, sender) == 0
                                   : std::exchange(is_first_collective, false)) {
        visit(*operation);
      }
      if (operation->awaited_sender() != no_rank) {
        awaited_senders_.push_back(sender);
      }
    }
  }

  bool advance() {
    bool moved = false;
    for_each_due([&](MpiOperation &operation) { moved = operation.advance(inbox_) || moved; });
    std::erase_if(active_, std::mem_fn(&MpiOperation::is_done));
    return moved;
  }

  void advance_while_possible() {
    while (advance()) {
    }
  }

  template <class Condition>
  void advance_until(Condition const &condition) {
    for (auto last_move = Clock::now(); !has_failed_ && !condition();) {
      if (advance()) {
        last_move = Clock::now();
        continue;
      }
      auto const idle = Clock::now() - last_move;
      if (idle > grace) {
        check_peers_remain();
      }
      rest(idle);
      listen();
    }
  }

  void check_peers_remain() {
    for_each_due([&](MpiOperation const &operation) {
      int const peer = operation.find_awaited(
          [&](int rank) { return ended_at_[rank] && Clock::now() > *ended_at_[rank] + grace; });
      if (peer >= 0) {
        fail<Error>("it waits in {} for rank {}, which has ended", describe(operation.call()),
                    peer);
      }
    });
  }

  /// Tells the others that no more calls come, and waits until each has said the same or failed.
  void part() {
    if (has_abandoned_) {
      abort(dropped_request);
      return;
    }
    tell_all({&ended, 1});
    ended_at_[job_.rank] = Clock::now();
    auto const has_ended = [](auto const &time) { return time.has_value(); };
    advance_until([&] { return farewells_.test() && std::ranges::all_of(ended_at_, has_ended); });
    if (!has_failed_) {
      check_mpi(MPI_Comm_free(&ranks_), "free a communicator");
    }
  }

  std::shared_ptr<MpiSession> session_;
  MPI_Comm ranks_;
  Group job_;
  int exceptions_ = std::uncaught_exceptions();

  Slots<MpiOperation> operations_;
  std::vector<MpiOperation *> active_; // Oldest first.
  std::vector<int> awaited_senders_;
  Inbox inbox_;

  Messages farewells_;
  std::string reason_;
  std::vector<std::optional<Clock::time_point>> ended_at_;
  std::optional<RankFailed> failure_;
  std::atomic<bool> has_failed_ = false;
  bool has_abandoned_ = false;
};

Communicator over_mpi(std::shared_ptr<MpiSession> session, MPI_Comm ranks, Device const &device) {
  return make_communicator(std::make_shared<MpiTransport>(std::move(session), ranks),
                           group_of(ranks), device);
}

} // namespace
} // namespace communicate

Communicator mpi_communicator(Device const &device) {
  using namespace communicate;
  std::optional<Launch> const launch = find_launch();
  std::shared_ptr<MpiSession> session = MpiSession::join();
  if (int const size = group_of(MPI_COMM_WORLD).size(); launch && launch->size != size) {
    // Otherwise each task would train alone, and all would write the same files.
    fail<Error>("{} has {} tasks, but MPI has {}: start them with this MPI's own mpirun, or with "
                "an 'srun --mpi=...' that it supports",
                launch->launcher, launch->size, size);
  }
  return over_mpi(std::move(session), MPI_COMM_WORLD, device);
}

Communicator detail::adopt_mpi(void const *handle, Device const &device) {
  using namespace communicate;
  require(mpi_is_running(), "cannot adopt a communicator: MPI is not running");
  MPI_Comm ranks = *static_cast<MPI_Comm const *>(handle);
  require(ranks != MPI_COMM_NULL, "cannot adopt MPI_COMM_NULL");
  int is_between_groups = 0;
  check_mpi(MPI_Comm_test_inter(ranks, &is_between_groups), "describe a communicator");
  require(is_between_groups == 0, "cannot adopt an inter-communicator");
  return over_mpi(MpiSession::join(), ranks, device);
}

} // namespace plait
