// Collectives as NCCL's calls.

#include "communicate/nccl/links.h"
#include "communicate/routes.h"
#include "communicate/slots.h"
#include "cuda/runtime.h"
#include "plait/kernels/stream.h"
#include "plait/op-attrs/format.h"

namespace plait {
namespace communicate {
namespace {

ncclDataType_t reduced_type(DType dtype) {
  switch (dtype) {
    case DType::float32: return ncclFloat32;
    case DType::float16: return ncclFloat16;
    case DType::bfloat16: return ncclBfloat16;
    case DType::int32: return ncclInt32;
    case DType::int64: return ncclInt64;
    case DType::uint8:
    case DType::boolean: break;
  }
  return ncclUint8;
}

/// NCCL's own gather and scatter take only pieces of one size.
bool is_even(std::vector<Stretch> const &pieces) {
  return std::ranges::count(pieces, pieces[0].count, &Stretch::count) == std::ssize(pieces);
}

/// Makes the calls of one operation. What only moves goes as bytes, and nothing empty goes at all.
struct Calls {
  void operator()() const {
    switch (routes.call.kind) {
      case CollectiveKind::all_reduce: all_reduce(); break;
      case CollectiveKind::all_gather: all_gather(); break;
      case CollectiveKind::reduce_scatter: reduce_scatter(); break;
      case CollectiveKind::broadcast: broadcast(); break;
      case CollectiveKind::all_to_all:
      case CollectiveKind::send_receive: send_and_receive(); break;
    }
  }

  ncclDataType_t type() const { return reduced_type(routes.call.dtype); }
  ncclRedOp_t op() const { return routes.call.combiner == Combiner::sum ? ncclSum : ncclMax; }

  void all_reduce() const {
    if (routes.call.count > 0) {
      check_nccl(ncclAllReduce(routes.input, routes.output, static_cast<size_t>(routes.call.count),
                               type(), op(), link, stream),
                 "all-reduce");
    }
  }

  void all_gather() const {
    if (routes.call.count > 0 && is_even(routes.receives)) {
      check_nccl(ncclAllGather(routes.input, routes.output, routes.bytes(routes.sends[0].count),
                               ncclUint8, link, stream),
                 "all-gather");
      return;
    }
    for (int root = 0; root < std::ssize(routes.receives); ++root) {
      Stretch const piece = routes.receives[root];
      broadcast_from(root, routes.output_at(piece.first), piece.count);
    }
  }

  void reduce_scatter() const {
    if (routes.call.count > 0 && is_even(routes.sends)) {
      check_nccl(ncclReduceScatter(routes.input, routes.output,
                                   static_cast<size_t>(routes.sends[0].count), type(), op(), link,
                                   stream),
                 "reduce-scatter");
      return;
    }
    for (int root = 0; root < std::ssize(routes.sends); ++root) {
      if (Stretch const piece = routes.sends[root]; piece.count > 0) {
        check_nccl(ncclReduce(routes.input_at(piece.first), root == rank ? routes.output : nullptr,
                              static_cast<size_t>(piece.count), type(), op(), root, link, stream),
                   "reduce");
      }
    }
  }

  void broadcast() const {
    // The root's tensor is writable, though only read; in place, NCCL leaves it alone.
    broadcast_from(routes.source,
                   routes.source == rank ? const_cast<std::byte *>(routes.input) : routes.output,
                   routes.call.count);
  }

  void broadcast_from(int root, std::byte *to, int64_t count) const {
    if (count > 0) {
      check_nccl(ncclBroadcast(root == rank ? routes.input : to, to, routes.bytes(count), ncclUint8,
                               root, link, stream),
                 "broadcast");
    }
  }

  void send_and_receive() const {
    for (int peer = 0; peer < std::ssize(routes.sends); ++peer) {
      if (Stretch const piece = routes.sends[peer]; piece.count > 0) {
        check_nccl(ncclSend(routes.input_at(piece.first), routes.bytes(piece.count), ncclUint8,
                            peer, link, stream),
                   "send");
      }
      if (Stretch const piece = routes.receives[peer]; piece.count > 0) {
        check_nccl(ncclRecv(routes.output_at(piece.first), routes.bytes(piece.count), ncclUint8,
                            peer, link, stream),
                   "receive");
      }
    }
  }

  Routes const &routes;
  int rank;
  ncclComm_t link;
  cudaStream_t stream;
};

/// What a rank's groups share. Kernels of two NCCL communicators can deadlock if they run at once,
/// so all go on one stream.
struct Shared {
  explicit Shared(Communicator const &job) : stream(job.device()), links(job) {}

  OwnedStream stream;
  Slots<Event> events;
  NcclLinks links;
};

class NcclCommunicator final : public ICommunicator {
public:
  /// Makes a link if given none.
  NcclCommunicator(std::shared_ptr<Shared> shared, Communicator hosts, ncclComm_t link = nullptr)
      : shared_(std::move(shared)),
        hosts_(std::move(hosts)),
        group_(Group::whole(hosts_.size(), hosts_.rank())),
        link_(link ? link : shared_->links.connect(hosts_)) {}

  int rank() const override { return hosts_.rank(); }
  int size() const override { return hosts_.size(); }
  Device const &device() const override { return hosts_.device(); }

  uint64_t start(Stream stream, Collective const &collective) override {
    routes_.assign(group_, collective);
    size_t const ticket = shared_->events.take(device());
    Event &event = shared_->events[ticket];
    Stream const own = shared_->stream.get();
    event.record(stream);
    event.hold_back(own);
    shared_->links.issue(link_, Calls{routes_, rank(), link_, cuda::native(own)});
    event.record(own);
    return ticket;
  }

  void finish(Stream stream, uint64_t ticket) override {
    poll();
    shared_->events[ticket].hold_back(stream);
    shared_->events.give_back(ticket);
  }

  void poll() override { shared_->links.poll(); }

  void exchange(std::span<std::byte const> mine, std::span<std::byte> all) override {
    poll();
    hosts_.exchange_bytes(mine, all);
  }

  std::shared_ptr<ICommunicator> subgroup(std::span<int const> members) override {
    return std::make_shared<NcclCommunicator>(
        shared_, Communicator{hosts_.implementation().subgroup(members)});
  }

  void abandon() noexcept override {
    hosts_.implementation().abandon();
    shared_->links.cut("it gave up an operation");
  }

  void abort(std::string_view reason) noexcept override {
    hosts_.abort(reason);
    shared_->links.cut(reason);
  }

  bool has_failed() const noexcept override { return hosts_.implementation().has_failed(); }

private:
  std::shared_ptr<Shared> shared_;
  Communicator hosts_;
  Group group_;
  ncclComm_t link_;
  Routes routes_;
};

Communicator over_nccl(Communicator const &ranks, ncclComm_t link) {
  return Communicator{
      std::make_shared<NcclCommunicator>(std::make_shared<Shared>(ranks), ranks, link)};
}

void check_on_gpu(Communicator const &ranks) {
  DeviceId const device = ranks.device().id();
  require(device.kind == DeviceKind::cuda, "NCCL needs a GPU, but rank {} is on {}", ranks.rank(),
          to_string(device));
}

} // namespace
} // namespace communicate

Communicator nccl_communicator(Communicator const &ranks) {
  communicate::check_on_gpu(ranks);
  return communicate::over_nccl(ranks, nullptr);
}

Communicator detail::adopt_nccl(void *handle, Communicator const &ranks) {
  using namespace communicate;
  check_on_gpu(ranks);
  require(handle != nullptr, "cannot adopt a null NCCL communicator");
  auto *const link = static_cast<ncclComm_t>(handle);
  int rank = 0;
  int size = 0;
  int gpu = 0;
  check_nccl(ncclCommUserRank(link, &rank), "tell the rank");
  check_nccl(ncclCommCount(link, &size), "count the ranks");
  check_nccl(ncclCommCuDevice(link, &gpu), "tell the GPU");
  DeviceId const device = ranks.device().id();
  require(rank == ranks.rank() && size == ranks.size() && gpu == device.index,
          "the NCCL communicator is rank {} of {} on cuda:{}, but this is rank {} of {} on {}",
          rank, size, gpu, ranks.rank(), ranks.size(), to_string(device));
  return over_nccl(ranks, link);
}

} // namespace plait
