#include "plait/kernels/initialize.h"

#include "backend.h"
#include "dispatch/argument_checks.h"
#include "plait/op-attrs/format.h"
#include "random/philox.h"

namespace plait {

void initialize_kernel(Device const &device, Stream stream, Initializer const &initializer,
                       uint64_t seed, std::string_view name, TensorView tensor,
                       std::optional<Piece> const &piece) {
  in_context(fmt::format("initializing '{}'", name), [&] {
    check_stream(stream, device.id());
    check_memory("the tensor", tensor, device.id());
    Dims const &dims = tensor.dims();
    Piece const place = piece.value_or(Piece{dims, Dims::filled(dims.rank(), 0)});
    BasicInitializer const basic = resolve_initializer(initializer, {place.whole, tensor.dtype()});
    bool fits = place.whole.rank() == dims.rank() && place.origin.rank() == dims.rank();
    for (int dim = 0; fits && dim < dims.rank(); ++dim) {
      fits = place.origin[dim] >= 0 && place.origin[dim] <= place.whole[dim] - dims[dim];
    }
    require(fits, "a piece of {} at {} does not lie within {}", dims, place.origin, place.whole);
    if (tensor.size() > 0) {
      device.backend().initialize(stream, basic, philox_key(seed, name_key(name)), tensor, place);
    }
  });
}

} // namespace plait
