// The derivatives of the primitive ops.
#pragma once

#include <span>

#include "compiler/ir/builder.h"

namespace cutline::autodiff {

// Whether a gradient of the node's results reaches that operand at all.
bool passes_gradient(const Graph& graph, const Node& node, size_t operand);

// Whether that result can have a gradient.
bool is_differentiable(const Graph& graph, const Node& node, size_t result);

// The gradient of each `wanted` operand, in its shape but perhaps a wider type, and kNone for the rest.
// `gradients` are those of the results, kNone for some but not all. `b` appends to a copy of `graph`.
std::vector<ValueId> operand_gradients(Builder& b, const Graph& graph, const Node& node,
                                       std::span<const ValueId> gradients, const std::vector<bool>& wanted);

}  // namespace cutline::autodiff
