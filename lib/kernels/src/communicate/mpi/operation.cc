#include "communicate/mpi/operation.h"

#include <cstring>

#include "communicate/combine.h"

namespace plait::communicate {
namespace {

/// Long enough to hide a network's latency, and short enough to be reduced from the cache.
constexpr int64_t block_bytes = 512 << 10;

} // namespace

bool MpiOperation::hears_from(int peer) const {
  return is_transfer() ? peer == routes_.source : peer != group_->rank;
}

void MpiOperation::start(Group const &group, Routes const &routes) {
  group_ = &group;
  routes_ = routes;
  stage_ = Stage::announcing;
  told_.resize(group.members.size());
  heard_.resize(group.members.size());
  Tag const tag = is_transfer() ? Tag::transfer_announcement : Tag::announcement;
  for (int peer = 0; peer < group.size(); ++peer) {
    told_[peer] = routes.announcement(peer);
    if (hears_from(peer)) {
      announcements_.receive(&heard_[peer], sizeof(Announcement), group.members[peer], tag);
    }
    if (is_transfer() ? peer == routes.destination : peer != group.rank) {
      data_.send(&told_[peer], sizeof(Announcement), group.members[peer], tag);
    }
  }
  if (is_transfer() && routes.destination != no_rank) {
    send(routes.input, routes.sends[routes.destination], routes.destination, Tag::transfer);
  }
}

bool MpiOperation::advance(Inbox &inbox) {
  if (stage_ == Stage::announcing) {
    if (!announcements_.test()) {
      return false;
    }
    check_announcements();
    stage_ = Stage::moving;
    round_ = 0;
    rounds_ = 0;
    if (routes_.reduces()) {
      Stretch const longest = std::ranges::max(routes_.sends, {}, &Stretch::count);
      rounds_ =
          (static_cast<int64_t>(routes_.bytes(longest.count)) + block_bytes - 1) / block_bytes;
      post_round(inbox);
    } else {
      post_moves();
    }
    return true;
  }
  if (is_done() || !data_.test()) {
    return false;
  }
  if (round_ < rounds_) {
    reduce_round(inbox);
    ++round_;
    post_round(inbox);
  } else {
    stage_ = Stage::done;
  }
  return true;
}

void MpiOperation::check_announcements() const {
  for (int peer = 0; peer < group_->size(); ++peer) {
    if (hears_from(peer)) {
      if (auto problem = disagreement(group_->members[peer], heard_[peer],
                                      group_->members[group_->rank], told_[peer])) {
        throw InvalidArgument(std::move(*problem));
      }
    }
  }
}

void MpiOperation::send(std::byte const *operand, Stretch stretch, int peer, Tag tag) {
  data_.send(operand + routes_.bytes(stretch.first), routes_.bytes(stretch.count),
             group_->members[peer], tag);
}

void MpiOperation::receive(Stretch stretch, int peer, Tag tag) {
  data_.receive(routes_.output_at(stretch.first), routes_.bytes(stretch.count),
                group_->members[peer], tag);
}

void MpiOperation::post_moves() {
  if (is_transfer()) {
    if (routes_.source != no_rank) {
      receive(routes_.receives[routes_.source], routes_.source, Tag::transfer);
    }
    return;
  }
  int const rank = group_->rank;
  // Each rank begins with its neighbour, so that they do not all send to one at once.
  for (int step = 1; step < group_->size(); ++step) {
    int const peer = (rank + step) % group_->size();
    receive(routes_.receives[peer], peer, Tag::data);
    send(routes_.input, routes_.sends[peer], peer, Tag::data);
  }
  Stretch const own = routes_.receives[rank];
  std::byte const *const from = routes_.input_at(routes_.sends[rank].first);
  if (std::byte *const to = routes_.output_at(own.first); own.count > 0 && to != from) {
    std::memcpy(to, from, routes_.bytes(own.count));
  }
}

Stretch MpiOperation::block_of(Stretch slice, int64_t round) const {
  int64_t const block = block_bytes / size_of(routes_.call.dtype);
  int64_t const skipped = std::min(round * block, slice.count);
  return {slice.first + skipped, std::min(block, slice.count - skipped)};
}

void MpiOperation::post_round(Inbox &inbox) {
  int const rank = group_->rank;
  Stretch const own = block_of(routes_.sends[rank], round_);
  size_t const bytes = routes_.bytes(own.count);
  inbox.bytes.resize(std::max(inbox.bytes.size(), bytes * (group_->members.size() - 1)));
  inbox.inputs.resize(group_->members.size());
  inbox.inputs[rank] = routes_.input_at(own.first);
  for (int step = 1; step < group_->size(); ++step) {
    int const peer = (rank + step) % group_->size();
    std::byte *const place = inbox.bytes.data() + bytes * (step - 1);
    inbox.inputs[peer] = place;
    data_.receive(place, bytes, group_->members[peer], Tag::data);
    send(routes_.input, block_of(routes_.sends[peer], round_), peer, Tag::data);
    if (routes_.call.kind == CollectiveKind::all_reduce && round_ > 0) {
      receive(block_of(routes_.receives[peer], round_ - 1), peer, Tag::reduced);
      send(routes_.output, block_of(routes_.receives[rank], round_ - 1), peer, Tag::reduced);
    }
  }
}

void MpiOperation::reduce_round(Inbox &inbox) const {
  Stretch const result = block_of(routes_.receives[group_->rank], round_);
  combine(routes_.call.dtype, routes_.call.combiner, inbox.inputs, 0, result.count,
          routes_.output_at(result.first));
}

int MpiOperation::awaited_sender() const {
  bool const awaits = is_transfer() && stage_ == Stage::announcing && routes_.source != no_rank;
  return awaits ? group_->members[routes_.source] : no_rank;
}

int MpiOperation::find_awaited(std::function<bool(int)> const &predicate) const {
  return (stage_ == Stage::announcing ? announcements_ : data_).find_awaited(predicate);
}

void MpiOperation::cancel_receives() {
  announcements_.cancel_receives();
  data_.cancel_receives();
}

} // namespace plait::communicate
