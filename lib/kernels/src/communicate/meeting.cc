#include "communicate/meeting.h"

#include <algorithm>
#include <cstring>

#include "communicate/combine.h"

namespace plait::communicate {
namespace {

/// A block of every rank's input, and the result, stay in a core's cache.
constexpr int64_t block_bytes = 64 << 10;

} // namespace

void Meeting::open(Key key, int seats) {
  key_ = key;
  seats_ = seats;
  present_ = 0;
  is_full_.store(false, std::memory_order_relaxed);
  while (std::ssize(lanes_) < seats) {
    lanes_.emplace_back();
  }
  for (Lane &lane : lanes_) {
    lane.job_rank = no_rank;
  }
}

std::optional<std::string> Meeting::take(int seat, Group const &group, Routes const &routes) {
  Lane &own = lanes_[seat];
  own.routes = routes;
  own.rank = group.rank;
  own.job_rank = group.members[group.rank];
  for (int other = 0; other < seats_; ++other) {
    for (auto const &[from, to] : {std::pair{other, seat}, std::pair{seat, other}}) {
      if (other == seat || !is_taken(other) || !sends_to(from, to)) {
        continue;
      }
      Lane const &sender = lanes_[from];
      Lane const &receiver = lanes_[to];
      if (auto problem =
              disagreement(sender.job_rank, sender.routes.announcement(receiver.rank),
                           receiver.job_rank, receiver.routes.announcement(sender.rank))) {
        return problem;
      }
    }
  }
  if (++present_ == seats_) {
    prepare();
  }
  return std::nullopt;
}

void Meeting::prepare() {
  inputs_.clear();
  int64_t total = 0;
  for (int seat = 0; seat < seats_; ++seat) {
    Lane &lane = lanes_[seat];
    inputs_.push_back(lane.routes.input);
    lane.next.store(0, std::memory_order_relaxed);
    lane.count = 0;
    if (lane.routes.reduces()) {
      lane.count = lane.routes.sends[seat].count;
    } else {
      for (int other = 0; other < seats_; ++other) {
        lane.count += sends_to(other, seat) ? lane.routes.receives[lanes_[other].rank].count : 0;
      }
    }
    total += lane.count;
  }
  unfinished_.store(total, std::memory_order_relaxed);
  is_full_.store(true, std::memory_order_release);
}

bool Meeting::work(int seat, std::atomic<bool> const &halted) {
  int64_t const block = block_bytes / size_of(call(seat).dtype);
  int64_t done = 0;
  for (int step = 0; step < seats_; ++step) {
    int const owner = (seat + step) % seats_;
    Lane &lane = lanes_[owner];
    while (lane.next.load(std::memory_order_relaxed) < lane.count && !halted) {
      int64_t const first = lane.next.fetch_add(block, std::memory_order_relaxed);
      int64_t const count = std::min(block, lane.count - first);
      if (count > 0) {
        lane.routes.reduces() ? reduce_block(lane, first, count) : copy_block(owner, first, count);
        done += count;
      }
    }
  }
  return done > 0 && unfinished_.fetch_sub(done, std::memory_order_acq_rel) == done;
}

void Meeting::reduce_block(Lane const &lane, int64_t first, int64_t count) const {
  Routes const &routes = lane.routes;
  int64_t const place = routes.sends[lane.rank].first + first;
  std::byte *const result = routes.output_at(routes.receives[lane.rank].first + first);
  combine(routes.call.dtype, routes.call.combiner, inputs_, place, count, result);
  if (routes.call.kind == CollectiveKind::all_reduce) {
    for (int other = 0; other < seats_; ++other) {
      if (other != lane.rank) {
        std::memcpy(lanes_[other].routes.output_at(place), result, routes.bytes(count));
      }
    }
  }
}

void Meeting::copy_block(int seat, int64_t first, int64_t count) const {
  Lane const &receiver = lanes_[seat];
  for (int other = 0; other < seats_; ++other) {
    Lane const &sender = lanes_[other];
    Stretch const piece = receiver.routes.receives[sender.rank];
    int64_t const begin = std::max(first, piece.first);
    int64_t const end = std::min(first + count, piece.first + piece.count);
    if (begin < end && sends_to(other, seat)) {
      std::byte const *const from =
          sender.routes.input_at(sender.routes.sends[receiver.rank].first + begin - piece.first);
      if (std::byte *const to = receiver.routes.output_at(begin); to != from) {
        std::memcpy(to, from, receiver.routes.bytes(end - begin));
      }
    }
  }
}

} // namespace plait::communicate
