#pragma once

#include <atomic>
#include <memory>

namespace plait::communicate {

/// MPI's life, where Plait began it.
class MpiSession {
public:
  /// Initializes MPI if nobody has. Null if the host program did.
  static std::shared_ptr<MpiSession> join();

  MpiSession();
  MpiSession(MpiSession const &) = delete;
  MpiSession &operator=(MpiSession const &) = delete;
  ~MpiSession();

  /// Finalizing would wait for ranks that may never come, and tell the launcher that all is well.
  void skip_finalizing() { finalizes_ = false; }

private:
  std::atomic<bool> finalizes_ = true;
};

/// Whether MPI is initialized and not yet finalized.
bool mpi_is_running();

} // namespace plait::communicate
