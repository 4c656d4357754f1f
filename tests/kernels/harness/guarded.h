#pragma once

#include "kernels/harness/array.h"
#include "plait/kernels/call_context.h"
#include "plait/kernels/tensor.h"

namespace plait::test {

using Bytes = std::string;

/// Repeated, it is a NaN of every floating dtype.
inline constexpr char nan_byte = '\xff';

enum class Order : uint8_t { row_major, channels_last, scrambled };

DimOrder order_of(Order order, int rank);

/// How a GuardedTensor lies in memory.
struct Placing {
  DimOrder order;
  /// Aligned only as its elements must be.
  bool misaligned = false;
  /// What the tensor and its guards start out as.
  char fill = nan_byte;
};

/// A tensor on a device, between guard bytes. It converts and rearranges values without the help
/// of any kernel.
class GuardedTensor {
public:
  GuardedTensor(Device device, TensorShape const &shape, Placing const &placing = {});
  GuardedTensor(Device const &device, DType dtype, Array const &array, Placing const &placing = {});

  TensorView view() const { return view_; }
  std::span<std::byte> memory() const;

  Array read() const;
  Bytes bytes() const;
  bool guards_intact() const;

private:
  Device device_;
  char fill_;
  size_t offset_;
  Buffer buffer_;
  TensorView view_;
};

/// StepValues on a device.
class DeviceValues {
public:
  explicit DeviceValues(Device const &device, StepValues const &values = {});

  CallContext context(std::span<std::byte> workspace = {}) const;
  StepValues read() const;
  void write(StepValues const &values) const;

private:
  Device device_;
  Buffer buffer_;
};

} // namespace plait::test
