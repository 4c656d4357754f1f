#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "communicator/harness.h"
#include "plait/kernels/mpi_communicator.h"

namespace plait::test {
namespace {

/// A host program's own use of MPI, which Plait must leave running.
struct HostProgram {
  HostProgram() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  }
  ~HostProgram() { MPI_Finalize(); }

  int rank = 0;
};

HostProgram const &host_program() {
  static HostProgram const program;
  return program;
}

bool is_finalized() {
  int answer = 0;
  MPI_Finalized(&answer);
  return answer != 0;
}

/// As a program would: it prints what ends it.
void run_as_program(RankBody const &body) {
  try {
    run_rank(mpi_communicator(device_of(0)), body);
  } catch (Error const &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    std::exit(EXIT_FAILURE);
  }
}

TEST_CASE("MPI that the host program began stays running" * doctest::test_suite("mpi")) {
  int const rank = host_program().rank;
  CHECK(mpi_communicator(device_of(0)).rank() == rank);
  CHECK(!is_finalized());
  check_error([] { adopt_mpi(MPI_COMM_NULL, device_of(0)); }, "MPI_COMM_NULL");
}

// Each of these is a job of its own.
TEST_SUITE_BEGIN("launched");

TEST_CASE("finalizes") {
  check_error([] { adopt_mpi(MPI_COMM_WORLD, device_of(0)); }, "MPI is not running");
  {
    std::optional<Communicator> ranks = mpi_communicator(device_of(0));
    Launch const launch = find_launch().value_or(Launch{});
    CHECK(launch.rank == ranks->rank());
    CHECK(launch.size == ranks->size());
    CHECK(launch.local_rank == ranks->rank());
    Communicator const group = ranks->split(0, 0);
    ranks.reset();
    CHECK(!is_finalized());
    group.barrier();
  }
  CHECK(is_finalized());
  check_error([] { mpi_communicator(device_of(0)); }, "MPI has been finalized");
}

TEST_CASE("throws") {
  run_as_program([](Communicator const &ranks) {
    ranks.barrier();
    if (ranks.rank() == 1) {
      throw FileError("the disk is full");
    }
    if (ranks.rank() == 2) {
      pause(); // It makes no further call, and so only the launcher can end it.
    }
    ranks.barrier();
  });
}

TEST_CASE("is killed") {
  run_as_program([](Communicator const &ranks) {
    ranks.barrier();
    if (ranks.rank() == 1) {
      std::raise(SIGKILL);
    }
    ranks.barrier();
  });
}

TEST_CASE("is one of four tasks that MPI does not know of") {
  host_program();
  for (char const *name : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"}) {
    unsetenv(name);
  }
  setenv("SLURM_PROCID", "0", 1);
  setenv("SLURM_LOCALID", "0", 1);
  setenv("SLURM_STEP_NUM_TASKS", "4", 1);
  check_error([] { mpi_communicator(device_of(0)); }, "Slurm has 4 tasks, but MPI has 3");
}

TEST_SUITE_END();

} // namespace

void run_mpi_job(int size, RankBody const &body) {
  int const rank = host_program().rank;
  MPI_Comm some = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank < size ? 0 : MPI_UNDEFINED, rank, &some);
  if (rank < size) {
    Communicator const ranks = adopt_mpi(some, device_of(rank));
    MPI_Comm_free(&some);
    run_rank(ranks, body);
  }
  // MPI's own waits spin, on cores that the others need.
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int is_done = 0; is_done == 0; usleep(200)) {
    MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
  }
}

} // namespace plait::test
