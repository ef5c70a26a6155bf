// What a graph computes is row-major, so work on images whose channels lie innermost would transpose them on
// the way in and again on the way out. This pass does that work with the dimensions in their order in memory,
// and shows each result through a view. A sum may then add in another order.
#pragma once

#include <optional>

#include "compiler/ir/graph.h"

namespace cutline {

// Nothing if the graph may stay as it is. The result has views that simplification folds.
std::optional<Graph> follow_layouts(const Graph& graph);

}  // namespace cutline
