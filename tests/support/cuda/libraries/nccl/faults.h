#pragma once

namespace plait::emulator {

/// Gives every live NCCL communicator on `device` an asynchronous error, as a broken network does.
void break_nccl_network(int device);

/// Those made, and neither destroyed nor aborted.
int live_nccl_communicators();

} // namespace plait::emulator
