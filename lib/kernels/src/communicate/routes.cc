#include "communicate/routes.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "plait/op-attrs/format.h"

namespace plait::communicate {
namespace {

void lay_out(std::span<int64_t const> counts, std::vector<Stretch> &stretches) {
  int64_t first = 0;
  for (size_t rank = 0; rank < counts.size(); ++rank) {
    stretches[rank] = {first, counts[rank]};
    first += counts[rank];
  }
}

/// In multiples of 32 elements, so that two ranks seldom write to one cache line.
void slice_evenly(int64_t count, std::vector<Stretch> &stretches) {
  int64_t const unit = 32 * std::ssize(stretches);
  int64_t const most = (count + unit - 1) / unit * 32;
  int64_t first = 0;
  for (Stretch &slice : stretches) {
    slice = {first, std::min(most, count - first)};
    first += slice.count;
  }
}

auto shared_by_all(Announcement const &call) {
  return std::tie(call.count, call.root, call.kind, call.dtype, call.combiner, call.is_control);
}

} // namespace

Group::Group(std::vector<int> job_ranks, int own_rank)
    : members(std::move(job_ranks)),
      rank(own_rank),
      id(std::accumulate(members.begin(), members.end(), uint64_t{0}, [](uint64_t hash, int next) {
        return (hash + static_cast<uint64_t>(next) + 1) * 0x9e3779b97f4a7c15U;
      })) {}

Group Group::whole(int size, int own_rank) {
  std::vector<int> ranks(static_cast<size_t>(size));
  std::iota(ranks.begin(), ranks.end(), 0);
  return {std::move(ranks), own_rank};
}

void Routes::assign(Group const &group, Collective const &collective, bool is_control) {
  call = {.group = group.id,
          .kind = collective.kind,
          .dtype = collective.dtype,
          .combiner = collective.combiner,
          .is_control = is_control};
  input = static_cast<std::byte const *>(collective.input);
  output = static_cast<std::byte *>(collective.output);
  source = collective.source;
  destination = collective.destination;
  sends.assign(group.members.size(), {});
  receives.assign(group.members.size(), {});
  lay_out(collective.input_pieces, sends);
  lay_out(collective.output_pieces, receives);

  Stretch const whole_input{0, collective.input_count};
  Stretch const whole_output{0, collective.output_count};
  switch (collective.kind) {
    case CollectiveKind::all_reduce:
      call.count = whole_input.count;
      slice_evenly(call.count, sends);
      receives = sends;
      break;
    case CollectiveKind::all_gather:
      call.count = whole_output.count;
      std::ranges::fill(sends, whole_input);
      break;
    case CollectiveKind::reduce_scatter:
      call.count = whole_input.count;
      std::ranges::fill(receives, whole_output);
      break;
    case CollectiveKind::all_to_all: break;
    case CollectiveKind::broadcast:
      call.count = whole_input.count + whole_output.count;
      call.root = source;
      std::ranges::fill(sends, whole_input);
      sends[source] = {};
      receives[source] = whole_output;
      break;
    case CollectiveKind::send_receive:
      if (destination != no_rank) {
        sends[destination] = whole_input;
      }
      if (source != no_rank) {
        receives[source] = whole_output;
      }
      break;
  }
}

bool Routes::reduces() const {
  return call.kind == CollectiveKind::all_reduce || call.kind == CollectiveKind::reduce_scatter;
}

Announcement Routes::announcement(int peer) const {
  Announcement result = call;
  if (call.kind != CollectiveKind::all_reduce) {
    result.sends = sends[peer].count;
    result.receives = receives[peer].count;
  }
  return result;
}

std::optional<std::string> disagreement(int sender, Announcement const &sent, int receiver,
                                        Announcement const &expected) {
  if (sent.group != expected.group || shared_by_all(sent) != shared_by_all(expected)) {
    return fmt::format("the ranks disagree: rank {} calls {}, but rank {} calls {}{}", sender,
                       describe(sent), receiver, describe(expected),
                       sent.group == expected.group ? "" : " in another group");
  }
  if (sent.sends != expected.receives) {
    return fmt::format("the ranks disagree: in {}, rank {} sends {} elements to rank {}, which "
                       "expects {}",
                       describe(sent), sender, sent.sends, receiver, expected.receives);
  }
  return std::nullopt;
}

std::string describe(Announcement const &call) {
  if (call.is_control) {
    return call.count == 0 ? "barrier" : fmt::format("exchange of {} bytes", call.count);
  }
  switch (call.kind) {
    case CollectiveKind::all_reduce:
    case CollectiveKind::reduce_scatter:
      return fmt::format("{} ({}) of {} {}", call.kind, call.combiner, call.count, call.dtype);
    case CollectiveKind::all_gather:
      return fmt::format("all_gather of {} {}", call.count, call.dtype);
    case CollectiveKind::broadcast:
      return fmt::format("broadcast of {} {} from root {}", call.count, call.dtype, call.root);
    case CollectiveKind::all_to_all:
    case CollectiveKind::send_receive: break;
  }
  return fmt::format("{} of {}", call.kind, call.dtype);
}

} // namespace plait::communicate
