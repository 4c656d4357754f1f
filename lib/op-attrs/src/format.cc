#include "plait/op-attrs/format.h"

namespace plait {

std::string format_bytes(int64_t bytes) {
  constexpr auto units = name_list("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB");
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024; ++unit) {
    amount /= 1024;
  }
  return fmt::format("{:.{}f} {}", amount, unit == 0 ? 0 : 1, units.at(unit));
}

} // namespace plait
