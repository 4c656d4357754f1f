#include "cpu/threads.h"

#include <omp.h>

namespace plait::cpu {

void Threads::run(int64_t items, int shares, void const *body, void (*call)(void const *, Range)) {
  if (shares == 1) {
    call(body, {0, items, 0});
    return;
  }
  auto const start = [&](int part) {
    return items / shares * part + std::min<int64_t>(part, items % shares);
  };
#pragma omp parallel num_threads(shares)
  for (int part = omp_get_thread_num(); part < shares; part += omp_get_num_threads()) {
    call(body, {start(part), start(part + 1), part});
  }
}

} // namespace plait::cpu
