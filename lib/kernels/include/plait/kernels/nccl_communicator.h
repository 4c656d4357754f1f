#pragma once

#include <nccl.h>

#include "plait/kernels/communicator.h"

namespace plait {

/// As `nccl_communicator`, on the caller's communicator, which has the ranks and GPUs of `ranks`.
/// Plait neither destroys nor aborts it: after a failure, the caller does.
inline Communicator adopt_nccl(ncclComm_t handle, Communicator const &ranks) {
  return detail::adopt_nccl(handle, ranks);
}

} // namespace plait
