#pragma once

#include "compiler/ir/graph.h"

namespace cutline {

// Whether the node's one result is a linear function of the operands that depend on a tangent.
// `from_tangent` is depends_on_tangent(graph).
bool is_linear_in_tangents(const Graph& graph, const std::vector<bool>& from_tangent, const Node& node);

}  // namespace cutline
