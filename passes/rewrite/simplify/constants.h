// Evaluates elementwise ops at compile time, where every target would compute the same bits.
#pragma once

#include <optional>
#include <span>

#include "compiler/ir/graph.h"

namespace cutline {

// A Splat or a Constant of `type`, if all the operands are such and the function is exactly rounded.
std::optional<Op> folded(const Graph& graph, const op::Elementwise& elementwise,
                         std::span<const ValueId> operands, const TensorType& type);

// The constant as a Splat, if its elements are all the same.
std::optional<op::Splat> as_splat(const op::Constant& constant, const TensorType& type);

// The operand that the function merely passes on (x in x * 1, or in select(true, x, y)), or kNone.
ValueId passed_operand(const Graph& graph, const op::Elementwise& elementwise,
                       std::span<const ValueId> operands);

}  // namespace cutline
