#include "support/cuda/libraries/nccl/calls.h"

#include "support/cuda/libraries/stand_in.h"

#include <algorithm>
#include <cstring>

namespace plait::emulator::libraries::nccl {
namespace {

/// 0 for the types that are not modelled.
size_t width_of(ncclDataType_t type) {
  switch (type) {
    case ncclUint8: return 1;
    case ncclFloat16:
    case ncclBfloat16: return 2;
    case ncclInt32:
    case ncclFloat32: return 4;
    case ncclInt64: return 8;
    default: return 0;
  }
}

size_t piece_bytes(Call const &call) {
  return call.count * width_of(call.type);
}

size_t input_bytes(Call const &call) {
  if (call.kind == Kind::RECEIVE || (call.kind == Kind::BROADCAST && call.rank != call.peer)) {
    return 0;
  }
  return piece_bytes(call) * (call.kind == Kind::REDUCE_SCATTER ? call.size : 1);
}

size_t output_bytes(Call const &call) {
  if (call.kind == Kind::SEND || (call.kind == Kind::REDUCE && call.rank != call.peer)) {
    return 0;
  }
  return piece_bytes(call) * (call.kind == Kind::ALL_GATHER ? call.size : 1);
}

bool is_transfer(Call const &call) {
  return call.kind == Kind::SEND || call.kind == Kind::RECEIVE;
}

void check_cuda(cudaError_t status) {
  refuse_unless(status == cudaSuccess, ncclUnhandledCudaError, cudaGetErrorName(status));
}

/// As a ring does: rounding at every hop, and not in the order of the ranks.
template <class T, class Wide>
void reduce(Call const &call, Match const &match, size_t first_byte) {
  for (size_t i = 0; i < call.count; ++i) {
    T result{};
    for (size_t hop = 0; hop < match.size(); ++hop) {
      T value{};
      std::memcpy(static_cast<void *>(&value),
                  match[(hop + 1) % match.size()]->snapshot->data() + first_byte + i * sizeof(T),
                  sizeof(T));
      if (hop == 0 || (call.op == ncclMax && result < value)) {
        result = value;
      } else if (call.op == ncclSum) {
        result = static_cast<T>(static_cast<Wide>(result) + static_cast<Wide>(value));
      }
    }
    static_cast<T *>(call.output)[i] = result;
  }
}

void write_result(Call const &call, Match const &match) {
  note_write(call.output, output_bytes(call));
  size_t const bytes = piece_bytes(call);
  auto const copy = [&](size_t from, size_t piece) {
    std::memcpy(static_cast<char *>(call.output) + piece * bytes, match[from]->snapshot->data(),
                bytes);
  };
  if (call.kind == Kind::RECEIVE || call.kind == Kind::BROADCAST) {
    copy(call.kind == Kind::RECEIVE ? 0 : call.peer, 0);
    return;
  }
  if (call.kind == Kind::ALL_GATHER) {
    for (size_t rank = 0; rank < match.size(); ++rank) {
      copy(rank, rank);
    }
    return;
  }
  size_t const first = call.kind == Kind::REDUCE_SCATTER ? call.rank * bytes : 0;
  switch (call.type) {
    case ncclFloat32: reduce<float, float>(call, match, first); break;
    case ncclFloat16: reduce<__half, float>(call, match, first); break;
    case ncclBfloat16: reduce<__nv_bfloat16, float>(call, match, first); break;
    case ncclInt32: reduce<int32_t, uint32_t>(call, match, first); break;
    case ncclInt64: reduce<int64_t, uint64_t>(call, match, first); break;
    default: reduce<uint8_t, unsigned>(call, match, first);
  }
}

} // namespace

std::shared_ptr<Match> Matcher::add(std::shared_ptr<Call const> const &call) {
  Channel channel{-1, -1};
  size_t seat = call->rank;
  if (is_transfer(*call)) {
    seat = call->kind == Kind::SEND ? 0 : 1;
    channel = seat == 0 ? Channel{call->rank, call->peer} : Channel{call->peer, call->rank};
  }
  auto const entry = unfilled_.try_emplace({channel, calls_made_[{channel, seat}]++}).first;
  if (!entry->second) {
    entry->second = std::make_shared<Match>(is_transfer(*call) ? 2 : call->size);
  }
  std::shared_ptr<Match> match = entry->second;
  (*match)[seat] = call;
  if (std::ranges::count(*match, nullptr) == 0) {
    unfilled_.erase(entry);
  }
  return match;
}

void check_arguments(Call const &call) {
  refuse_unless(width_of(call.type) > 0, ncclInvalidArgument, "type ", call.type,
                " is not modelled");
  refuse_unless(call.op == ncclSum || call.op == ncclMax, ncclInvalidArgument, "operation ",
                call.op, " is not modelled");
  refuse_unless(call.peer >= 0 && call.peer < call.size, ncclInvalidArgument, "rank ", call.peer,
                " is not among the ", call.size);
  size_t const read = input_bytes(call);
  size_t const written = output_bytes(call);
  refuse_unless((read == 0 || call.input != nullptr) && (written == 0 || call.output != nullptr),
                ncclInvalidArgument, "a buffer is null");

  auto const input = reinterpret_cast<uintptr_t>(call.input);
  auto const output = reinterpret_cast<uintptr_t>(call.output);
  size_t const own = call.rank * piece_bytes(call);
  bool const in_place = input + (call.kind == Kind::REDUCE_SCATTER ? own : 0) ==
                        output + (call.kind == Kind::ALL_GATHER ? own : 0);
  bool const apart =
      read == 0 || written == 0 || input + read <= output || output + written <= input;
  refuse_unless(apart || in_place, ncclInvalidUsage, "the buffers overlap, but not in place");
}

void check_match(Match const &match) {
  Call const &first = *match.front();
  for (auto const &call : match) {
    refuse_unless(call->count == first.count && call->type == first.type &&
                      (is_transfer(first) || (call->kind == first.kind && call->op == first.op &&
                                              call->peer == first.peer)),
                  ncclInvalidUsage, "ranks ", first.rank, " and ", call->rank,
                  " make different calls");
  }
}

void queue_arrival(Call &call) {
  enqueue(call.stream, [input = call.input, bytes = input_bytes(call), to = call.snapshot] {
    to->resize(bytes);
    note_read(input, bytes);
    std::copy_n(static_cast<char const *>(input), bytes, to->data());
  });
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  call.arrived = {event, cudaEventDestroy};
  check_cuda(cudaEventRecord(event, call.stream));
}

void queue_result(Call const &call, Match const &match) {
  // Queued work must not call the runtime, so it must not hold the events either.
  Match data;
  for (auto const &other : match) {
    check_cuda(cudaStreamWaitEvent(call.stream, other->arrived.get(), cudaEventWaitDefault));
    data.push_back(std::make_shared<Call>(Call{.kind = other->kind, .snapshot = other->snapshot}));
  }
  Call own = call;
  own.arrived.reset();
  if (output_bytes(call) > 0) {
    enqueue(call.stream, [own, data] { write_result(own, data); });
  }
}

} // namespace plait::emulator::libraries::nccl
