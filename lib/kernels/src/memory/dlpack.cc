#include "plait/kernels/dlpack.h"

#include <numeric>

#include <dlpack/dlpack.h>

#include "plait/op-attrs/format.h"

namespace plait {
namespace {

DLDataType to_dl(DType dtype) {
  constexpr uint8_t bool_code = 6; // kDLBool, which older headers lack.
  uint8_t code = kDLFloat;
  switch (dtype) {
    case DType::float32:
    case DType::float16: break;
    case DType::bfloat16: code = kDLBfloat; break;
    case DType::int32:
    case DType::int64: code = kDLInt; break;
    case DType::uint8: code = kDLUInt; break;
    case DType::boolean: code = bool_code; break;
  }
  return {code, static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DType from_dl(DLDataType type) {
  for (size_t i = 0; i < names_of(DType{}).size(); ++i) {
    DLDataType const known = to_dl(static_cast<DType>(i));
    if (type.code == known.code && type.bits == known.bits && type.lanes == known.lanes) {
      return static_cast<DType>(i);
    }
  }
  fail<Unsupported>("Plait has no dtype for DLPack's type code {} with {} bits and {} lanes",
                    type.code, type.bits, type.lanes);
}

DeviceId from_dl(DLDevice device) {
  if (device.device_type == kDLCUDA) {
    return {DeviceKind::cuda, device.device_id};
  }
  require<Unsupported>(device.device_type == kDLCPU || device.device_type == kDLCUDAHost,
                       "Plait has no device for DLPack's device type {}",
                       static_cast<int>(device.device_type));
  return {};
}

DimOrder order_with_strides(Dims const &dims, Dims const &strides) {
  std::vector<int64_t> by_stride(dims.rank());
  std::iota(by_stride.begin(), by_stride.end(), 0);
  std::ranges::stable_sort(by_stride, std::greater{},
                           [&](int64_t dim) { return strides[static_cast<int>(dim)]; });
  DimOrder const order{Dims{by_stride}};
  Dims const dense = strides_of(dims, order);
  for (int dim = 0; dim < dims.rank(); ++dim) {
    require<Unsupported>(dims[dim] == 1 || strides[dim] == dense[dim],
                         "a tensor of sizes {} with strides {} is not dense", dims, strides);
  }
  return same_layout(dims, order, {}) ? DimOrder{} : order;
}

struct Exported {
  DLManagedTensor managed;
  Dims dims;
  Dims strides;
  std::shared_ptr<void> owner;
};

} // namespace

TensorView from_dlpack(DLManagedTensor const &tensor) {
  DLTensor const &dl = tensor.dl_tensor;
  require(dl.ndim >= 0, "the DLPack tensor has rank {}", dl.ndim);
  auto const rank = static_cast<size_t>(dl.ndim);
  TensorView view{.data = static_cast<std::byte *>(dl.data) + dl.byte_offset,
                  .shape = {Dims{std::span{dl.shape, rank}}, from_dl(dl.dtype)},
                  .device = from_dl(dl.device)};
  if (view.size() > 0 && dl.strides != nullptr) {
    view.order = order_with_strides(view.dims(), Dims{std::span{dl.strides, rank}});
  }
  return view;
}

DLManagedTensor *to_dlpack(TensorView view, std::shared_ptr<void> owner) {
  auto *const exported = new Exported{
      .managed = {.dl_tensor = {.data = view.data,
                                .device = {view.device.kind == DeviceKind::cpu ? kDLCPU : kDLCUDA,
                                           view.device.index},
                                .ndim = view.shape.rank(),
                                .dtype = to_dl(view.dtype())},
                  .deleter =
                      [](DLManagedTensor *self) {
                        delete static_cast<Exported *>(self->manager_ctx);
                      }},
      .dims = view.dims(),
      .strides = strides_of(view.dims(), view.order),
      .owner = std::move(owner)};
  exported->managed.dl_tensor.shape = &exported->dims[0];
  exported->managed.dl_tensor.strides = &exported->strides[0];
  exported->managed.manager_ctx = exported;
  return &exported->managed;
}

} // namespace plait
