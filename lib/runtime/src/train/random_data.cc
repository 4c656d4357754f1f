#include "plait/op-attrs/format.h"
#include "plait/runtime/trainer.h"
#include "train/objective.h"

namespace plait {
namespace {

/// The bound that the readers of an integer tensor put on its values.
int64_t index_limit(ComputationGraph const &graph, TensorId input) {
  std::set<TensorId> carriers{input};
  std::optional<int64_t> least;
  for (Node const &node : graph.nodes()) {
    if (std::ranges::none_of(node.inputs, [&](TensorId id) { return carriers.contains(id); })) {
      continue;
    }
    if (std::optional<int64_t> const limit = graph.signature(node).index_limit) {
      least = std::min(least.value_or(*limit), *limit);
    }
    for (TensorId const output : node.outputs) {
      if (is_index(graph[output].shape.dtype)) {
        carriers.insert(output);
      }
    }
  }
  return least.value_or(2);
}

/// Each value is a function of its place, so there is nothing to store.
class RandomDataset final : public Dataset {
public:
  explicit RandomDataset(int64_t size, uint64_t seed) : size_(size), seed_(seed) {}

  /// Floating values are in [0, 1), and others below `limit`.
  void add(std::string const &name, TensorShape const &sample, int64_t limit) {
    if (std::ranges::count(fields_, name, &DataField::name) == 0) {
      fields_.push_back({name, sample});
      limits_.push_back(is_floating(sample.dtype) ? 0 : std::max<int64_t>(limit, 1));
    }
  }

  int64_t size() const override { return size_; }
  std::span<DataField const> fields() const override { return fields_; }

  void gather(size_t field, std::span<int64_t const> samples, DType dtype,
              std::span<std::byte> out) const override {
    int64_t const count = element_count(fields_.at(field).sample.dims);
    require(std::ssize(out) == std::ssize(samples) * count * size_of(dtype),
            "{} bytes do not hold {} samples", out.size(), samples.size());
    auto const limit = static_cast<double>(limits_[field]);
    with_element_type(dtype, [&]<class T>(T) {
      T *to = reinterpret_cast<T *>(out.data());
      for (int64_t const sample : samples) {
        uint64_t state = scramble(scramble(seed_ + field) + static_cast<uint64_t>(sample));
        for (int64_t i = 0; i < count; ++i) {
          float const unit = static_cast<float>(scramble(++state) >> 40U) * 0x1p-24F;
          *to++ = limit > 0 ? element_cast<T>(static_cast<int64_t>(unit * limit))
                            : element_cast<T>(unit);
        }
      }
    });
  }

private:
  static uint64_t scramble(uint64_t bits) {
    bits *= 0x9e3779b97f4a7c15ULL;
    return (bits ^ (bits >> 32U)) * 0xd6e8feb86659fd93ULL;
  }

  int64_t size_;
  uint64_t seed_;
  std::vector<DataField> fields_;
  std::vector<int64_t> limits_;
};

} // namespace

std::shared_ptr<Dataset const> random_dataset(ComputationGraph const &model,
                                              TrainConfig const &config) {
  constexpr int64_t batches = 100;
  auto const data = std::make_shared<RandomDataset>(
      checked_product(batch_size_for(model, config), batches), config.seed);
  for (TensorId const id : model.inputs()) {
    GraphTensor const &input = model[id];
    data->add(input.name,
              {in_context(input.name, [&] { return without_dim(input.shape.dims, 0); }),
               input.shape.dtype},
              index_limit(model, id));
  }
  for (Loss const &loss : losses_for(model, config, {})) {
    Dims const &output = output_of(model, loss).shape.dims;
    in_context(fmt::format("{} loss", loss.kind), [&] {
      if (loss.kind == LossKind::cross_entropy) {
        int const dim = class_dim(loss, output);
        data->add(loss.target, {without_dim(without_dim(output, dim), 0), DType::int64},
                  output[dim]);
      } else if (loss.kind != LossKind::identity) {
        data->add(loss.target, {without_dim(output, 0)}, 0);
      }
    });
  }
  return data;
}

} // namespace plait
