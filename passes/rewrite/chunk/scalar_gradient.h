// If all that some nodes take from the tangents is one number, and they are linear in it, they can run in
// forward with a stand-in for that number, and backward only has to scale what they made.
#pragma once

#include <optional>
#include <set>

#include "compiler/ir/graph.h"

namespace cutline::chunk {

struct ScalarGradient {
  // The number: a tangent, or a value computed from tangents.
  ValueId root = kNone;
  // The nodes that lead from it to the given ones, and those of the given ones that depend on it.
  std::set<NodeId> nodes;
};

// `from_tangent` is depends_on_tangent(graph). The search gives up at a matmul that is not one of `given`.
//
// The root is as near the tangent as it can be without the path reading what `given` computes. So the
// division by a count stays on the path, and if the count is 0 its infinity meets the same masks as before.
std::optional<ScalarGradient> find_scalar_gradient(const Graph& graph, const std::vector<bool>& from_tangent,
                                                   const std::set<NodeId>& given);

}  // namespace cutline::chunk
