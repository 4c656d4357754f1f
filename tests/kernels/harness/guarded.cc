#include "kernels/harness/guarded.h"

#include <cstring>

#include "kernels/harness/targets.h"

namespace plait::test {
namespace {

constexpr size_t guard_size = buffer_alignment;

/// Calls `body(logical position, position in memory)` for every element.
template <class Body>
void for_each_element(TensorView const &view, Body const &body) {
  for_each_index(view.dims(), [&](Dims const &index, int64_t position) {
    int64_t place = 0;
    for (int depth = 0; depth < index.rank(); ++depth) {
      place = place * view.dims()[view.order[depth]] + index[view.order[depth]];
    }
    body(position, place);
  });
}

Bytes download(Device const &device, std::span<std::byte const> memory) {
  Bytes bytes(memory.size(), 0);
  platform().copy_bytes(device, memory.data(), bytes.data(), bytes.size());
  return bytes;
}

} // namespace

DimOrder order_of(Order order, int rank) {
  if (order != Order::scrambled) {
    return order == Order::row_major ? DimOrder{} : DimOrder::channels_last(rank);
  }
  // The odd dimensions backwards, then the even ones: {3, 1, 0, 2}.
  Dims dims;
  for (int dim = rank - 1 - rank % 2; dim > 0; dim -= 2) {
    dims.push_back(dim);
  }
  for (int dim = 0; dim < rank; dim += 2) {
    dims.push_back(dim);
  }
  return DimOrder{dims};
}

GuardedTensor::GuardedTensor(Device device, TensorShape const &shape, Placing const &placing)
    : device_(std::move(device)),
      fill_(placing.fill),
      offset_(guard_size + (placing.misaligned ? size_of(shape.dtype) : 0)),
      buffer_(device_.allocator().allocate(offset_ + byte_count(shape) + guard_size)),
      view_{buffer_.data() + offset_, shape, placing.order, device_.id()} {
  Bytes const filled(buffer_.size(), fill_);
  platform().copy_bytes(device_, filled.data(), buffer_.data(), filled.size());
}

GuardedTensor::GuardedTensor(Device const &device, DType dtype, Array const &array,
                             Placing const &placing)
    : GuardedTensor(device, {array.dims, dtype}, placing) {
  Bytes content(memory().size(), 0);
  with_element_type(dtype, [&]<class T>(T) {
    for_each_element(view_, [&](int64_t position, int64_t place) {
      T const element = element_cast<T>(array[position]);
      std::memcpy(&content[place * sizeof(T)], &element, sizeof(T));
    });
  });
  platform().copy_bytes(device_, content.data(), view_.data, content.size());
}

std::span<std::byte> GuardedTensor::memory() const {
  return buffer_.bytes().subspan(offset_, byte_count(view_.shape));
}

Array GuardedTensor::read() const {
  Bytes const content = bytes();
  Array array{view_.dims()};
  with_element_type(view_.dtype(), [&]<class T>(T element) {
    for_each_element(view_, [&](int64_t position, int64_t place) {
      std::memcpy(static_cast<void *>(&element), &content[place * sizeof(T)], sizeof(T));
      array[position] = element_cast<double>(element);
    });
  });
  return array;
}

Bytes GuardedTensor::bytes() const {
  return download(device_, memory());
}

bool GuardedTensor::guards_intact() const {
  Bytes const guards = download(device_, buffer_.bytes().first(offset_)) +
                       download(device_, buffer_.bytes().last(guard_size));
  return guards.find_first_not_of(fill_) == Bytes::npos;
}

DeviceValues::DeviceValues(Device const &device, StepValues const &values)
    : device_(device), buffer_(device.allocator().allocate(sizeof(values))) {
  write(values);
}

void DeviceValues::write(StepValues const &values) const {
  platform().copy_bytes(device_, &values, buffer_.data(), sizeof(values));
}

CallContext DeviceValues::context(std::span<std::byte> workspace) const {
  return {device_.stream(), workspace, reinterpret_cast<StepValues *>(buffer_.data())};
}

StepValues DeviceValues::read() const {
  StepValues values;
  platform().copy_bytes(device_, buffer_.data(), &values, sizeof(values));
  return values;
}

} // namespace plait::test
