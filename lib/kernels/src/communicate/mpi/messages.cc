#include "communicate/mpi/messages.h"

#include "plait/op-attrs/format.h"

namespace plait::communicate {
namespace {

/// MPI counts in `int`.
constexpr size_t most_bytes = size_t{1} << 30;

int piece_size(size_t bytes, size_t done) {
  return static_cast<int>(std::min(most_bytes, bytes - done));
}

} // namespace

void check_mpi(int status, std::string_view action) {
  if (status == MPI_SUCCESS) {
    return;
  }
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  bool const is_known = MPI_Error_string(status, text.data(), &length) == MPI_SUCCESS;
  fail<Error>("MPI cannot {}: {} (code {})", action, is_known ? text.data() : "unknown", status);
}

MPI_Request *Messages::add(int peer, bool is_receive) {
  messages_.push_back({peer, is_receive});
  return &requests_.emplace_back(MPI_REQUEST_NULL);
}

void Messages::send(void const *data, size_t bytes, int peer, Tag tag) {
  for (size_t done = 0; done < bytes; done += most_bytes) {
    check_mpi(MPI_Isend(static_cast<char const *>(data) + done, piece_size(bytes, done), MPI_BYTE,
                        peer, static_cast<int>(tag), ranks_, add(peer, false)),
              "send");
  }
}

void Messages::receive(void *data, size_t bytes, int peer, Tag tag) {
  for (size_t done = 0; done < bytes; done += most_bytes) {
    check_mpi(MPI_Irecv(static_cast<char *>(data) + done, piece_size(bytes, done), MPI_BYTE, peer,
                        static_cast<int>(tag), ranks_, add(peer, true)),
              "receive");
  }
}

bool Messages::test() {
  if (empty()) {
    return true;
  }
  completed_.resize(requests_.size());
  int count = 0;
  check_mpi(MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count,
                         completed_.data(), MPI_STATUSES_IGNORE),
            "complete a message");
  if (std::ranges::count(requests_, MPI_REQUEST_NULL) < std::ssize(requests_)) {
    return false;
  }
  requests_.clear();
  messages_.clear();
  return true;
}

int Messages::find_awaited(std::function<bool(int)> const &predicate) const {
  for (size_t i = 0; i < requests_.size(); ++i) {
    if (requests_[i] != MPI_REQUEST_NULL && predicate(messages_[i].peer)) {
      return messages_[i].peer;
    }
  }
  return -1;
}

void Messages::cancel_receives() {
  for (size_t i = 0; i < requests_.size(); ++i) {
    if (requests_[i] != MPI_REQUEST_NULL && messages_[i].is_receive) {
      check_mpi(MPI_Cancel(&requests_[i]), "cancel a receive");
    }
  }
}

void Messages::let_sends_go() {
  for (size_t i = 0; i < requests_.size(); ++i) {
    if (requests_[i] != MPI_REQUEST_NULL && !messages_[i].is_receive) {
      check_mpi(MPI_Request_free(&requests_[i]), "give up a send");
    }
  }
}

} // namespace plait::communicate
