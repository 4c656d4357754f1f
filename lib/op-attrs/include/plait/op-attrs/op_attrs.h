#pragma once

#include <variant>

#include "plait/op-attrs/ops/activation.h"
#include "plait/op-attrs/ops/batch_norm.h"
#include "plait/op-attrs/ops/binary.h"
#include "plait/op-attrs/ops/cast.h"
#include "plait/op-attrs/ops/conv2d.h"
#include "plait/op-attrs/ops/linear.h"
#include "plait/op-attrs/ops/loss.h"
#include "plait/op-attrs/ops/pool2d.h"
#include "plait/op-attrs/ops/reshape.h"
#include "plait/op-attrs/ops/softmax.h"
#include "plait/op-attrs/ops/unary.h"

namespace plait {

// clang-format off
using OpAttrs = std::variant<
    ActivationAttrs,
    AdaptivePool2dAttrs,
    AvgPool2dAttrs,
    BatchNormAttrs,
    BinaryAttrs,
    CastAttrs,
    Conv2dAttrs,
    CrossEntropyAttrs,
    FlattenAttrs,
    LinearAttrs,
    MaxPool2dAttrs,
    PointwiseLossAttrs,
    ReshapeAttrs,
    SoftmaxAttrs,
    UnaryAttrs>;
// clang-format on

/// Checks the attributes and the inputs, and gives every operand's name and shape.
OpSignature signature_of(OpAttrs const &attrs, std::span<TensorShape const> inputs);

/// The work of one forward call.
struct OpCost {
  double flops = 0;
  double bytes = 0;
};

OpCost cost_of(OpSignature const &signature);

OpInfo info_of(OpAttrs const &attrs);
std::string_view name_of(OpAttrs const &attrs);
Attributes attributes_of(OpAttrs const &attrs);
std::vector<FieldSchema> schema_of(OpAttrs const &attrs);
std::string to_string(OpAttrs const &attrs);

/// The operator called `name`. Attributes that are left out take their defaults.
OpAttrs make_op(std::string_view name, Attributes const &attributes = {});

/// Every operator, with its defaults.
std::span<OpAttrs const> all_ops();

/// `attrs` followed by `activation` as one operator, if `attrs` has a free place for it.
std::optional<OpAttrs> with_activation(OpAttrs attrs, Activation activation);

} // namespace plait
