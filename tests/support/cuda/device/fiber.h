#pragma once

#include "support/cuda/device/asan.h"

#include <boost/context/detail/fcontext.hpp>

#include <cstddef>
#include <cstdint>

namespace plait::emulator {

/// A stack and the point at which it was left. It uses Boost's bare contexts because
/// `boost::context::fiber` unwinds a stack that is dropped, and kernels cannot be unwound.
class Fiber {
public:
  /// Stands for the stack of the host thread that switches away from it.
  Fiber() = default;

  /// Runs `body`, which never returns, on the stack numbered `slot`, dropping what was there.
  Fiber(unsigned slot, void (*body)());

  /// Leaves this fiber, which is running, and returns when another switches back to it.
  void switch_to(Fiber &next) {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(&fake_stack_, next.stack_, next.stack_bytes_);
#endif
    next_ = &next;
    arrive(boost::context::detail::jump_fcontext(next.context_, this));
  }

  /// Whether an address is on the stack of any fiber but a host thread's.
  static bool on_a_stack(uintptr_t address) { return address - all_stacks < all_stack_bytes; }

private:
  /// Returns the fiber that is now running.
  static Fiber &arrive(boost::context::detail::transfer_t from) {
    Fiber &left = *static_cast<Fiber *>(from.data);
    left.context_ = from.fctx;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(left.next_->fake_stack_, &left.stack_, &left.stack_bytes_);
#endif
    return *left.next_;
  }

  static void start(boost::context::detail::transfer_t from);

  static inline uintptr_t all_stacks = 0;
  static inline size_t all_stack_bytes = 0;

  boost::context::detail::fcontext_t context_ = nullptr;
  Fiber *next_ = nullptr;
  void (*body_)() = nullptr;
  void const *stack_ = nullptr;
  size_t stack_bytes_ = 0;
  [[maybe_unused]] void *fake_stack_ = nullptr;
};

} // namespace plait::emulator
