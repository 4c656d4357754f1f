#include <charconv>
#include <cstdlib>

#include "plait/kernels/communicator.h"
#include "plait/op-attrs/format.h"

namespace plait {
namespace {

/// The names of a launcher's environment variables.
struct Launcher {
  char const *name;
  char const *rank;
  char const *size;
  char const *local_rank;
};

// Inside an allocation mpirun's ranks also inherit Slurm's variables, which describe its daemons.
constexpr std::array launchers{
    Launcher{"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
             "OMPI_COMM_WORLD_LOCAL_RANK"},
    Launcher{"MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
    Launcher{"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
    Launcher{"Slurm", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"},
};

int read_number(char const *variable) {
  std::string_view const text = std::getenv(variable);
  int number = 0;
  auto const [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require(error == std::errc{} && end == text.data() + text.size() && number >= 0,
          "the launcher's {} must be a whole number, got '{}'", variable, text);
  return number;
}

} // namespace

std::optional<Launch> find_launch() {
  for (Launcher const &launcher : launchers) {
    if (std::getenv(launcher.rank) && std::getenv(launcher.size) &&
        std::getenv(launcher.local_rank)) {
      Launch launch{launcher.name, read_number(launcher.rank), read_number(launcher.size),
                    read_number(launcher.local_rank)};
      require(launch.rank < launch.size, "the launcher's {} is {}, but its {} is {}", launcher.rank,
              launch.rank, launcher.size, launch.size);
      return launch;
    }
  }
  return std::nullopt;
}

} // namespace plait
