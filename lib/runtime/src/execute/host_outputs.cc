#include "execute/host_outputs.h"

namespace plait {

HostOutputs::HostOutputs(Executor const &executor, Device const &device)
    : executor_(executor), device_(device), wait_on_exit_(device) {
  if (device.id().kind != DeviceKind::cpu) {
    for (Operand const &output : executor.program().outputs()) {
      pinned_.emplace(output.name, device.host_allocator().allocate(
                                       static_cast<size_t>(byte_count(output.shape))));
    }
  }
}

void HostOutputs::fetch() {
  for (auto const &[name, buffer] : pinned_) {
    ConstTensorView const output = executor_.queued_output(name);
    copy_tensor(device_, device_.stream(), output, {buffer.data(), output.shape, output.order});
  }
}

ConstTensorView HostOutputs::operator[](std::string_view name) const {
  ConstTensorView const output = executor_.queued_output(name);
  auto const found = pinned_.find(name);
  return found == pinned_.end() ? output
                                : ConstTensorView{found->second.data(), output.shape, output.order};
}

void convert_on_host(Device const &device, ConstTensorView const &from, TensorView const &to) {
  if (device.id().kind == DeviceKind::cpu) {
    copy_tensor(device, device.stream(), from, to);
    return;
  }
  with_element_type(from.dtype(), [&]<class From>(From) {
    with_element_type(to.dtype(), [&]<class To>(To) {
      std::ranges::transform(from.elements<From>(), to.elements<To>().begin(),
                             [](From value) { return element_cast<To>(value); });
    });
  });
}

} // namespace plait
