#include "support/cuda/device/fiber.h"

#include "support/cuda/device/limits.h"
#include "support/cuda/device/pages.h"

namespace plait::emulator {

namespace {

/// Room for a kernel's arguments, and for a sanitizer to write its report.
constexpr size_t usable_bytes = size_t{256} << 10;
constexpr size_t guard_bytes = size_t{64} << 10;
constexpr size_t slot_bytes = guard_bytes + usable_bytes;

} // namespace

Fiber::Fiber(unsigned slot, void (*body)()) : body_(body) {
  static auto *const stacks = reserve_pages<char>(max_block_threads * slot_bytes, PROT_NONE);
  all_stacks = reinterpret_cast<uintptr_t>(stacks);
  all_stack_bytes = max_block_threads * slot_bytes;

  char *const bottom = stacks + slot * slot_bytes + guard_bytes;
  protect_pages(bottom, usable_bytes, PROT_READ | PROT_WRITE);
  set_addressable(bottom, usable_bytes, true);
  stack_ = bottom;
  // Tops a power of two apart would all compete for the same few cache sets.
  stack_bytes_ = usable_bytes - size_t{slot % 64} * 448;
  context_ = boost::context::detail::make_fcontext(bottom + stack_bytes_, stack_bytes_, start);
}

void Fiber::start(boost::context::detail::transfer_t from) {
  arrive(from).body_();
}

} // namespace plait::emulator
