#include "communicate/mpi/session.h"

#include <mutex>

#include "communicate/mpi/messages.h"
#include "plait/op-attrs/format.h"

namespace plait::communicate {
namespace {

bool is_finalized() {
  int answer = 0;
  check_mpi(MPI_Finalized(&answer), "say whether it is finalized");
  return answer != 0;
}

} // namespace

bool mpi_is_running() {
  int is_initialized = 0;
  check_mpi(MPI_Initialized(&is_initialized), "say whether it is initialized");
  return is_initialized != 0 && !is_finalized();
}

std::shared_ptr<MpiSession> MpiSession::join() {
  static std::mutex mutex;
  static std::weak_ptr<MpiSession> current;
  std::scoped_lock const lock{mutex};
  require<Error>(!is_finalized(), "MPI has been finalized, and cannot start again");
  if (mpi_is_running()) {
    return current.lock();
  }
  auto session = std::make_shared<MpiSession>();
  current = session;
  return session;
}

MpiSession::MpiSession() {
  int level = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level), "initialize");
}

MpiSession::~MpiSession() {
  // If this fails, the launcher says that the process ended without finalizing.
  if (int is_over = 0; finalizes_ && MPI_Finalized(&is_over) == MPI_SUCCESS && is_over == 0) {
    static_cast<void>(MPI_Finalize());
  }
}

} // namespace plait::communicate
