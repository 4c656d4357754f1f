#include "plait/kernels/stream.h"

#include "backend.h"
#include "dispatch/argument_checks.h"

namespace plait {

OwnedStream::OwnedStream(Device const &device)
    : device_(device.id()), handle_(device.backend().make_stream()) {}

Event::Event(Device device) : device_(std::move(device)), handle_(device_.backend().make_event()) {}

void Event::record(Stream stream) {
  check_stream(stream, device_.id());
  device_.backend().record_event(handle_.get(), stream);
}

void Event::hold_back(Stream stream) const {
  check_stream(stream, device_.id());
  device_.backend().wait_for_event(handle_.get(), stream);
}

void Event::synchronize() const {
  device_.backend().synchronize_event(handle_.get());
}

} // namespace plait
