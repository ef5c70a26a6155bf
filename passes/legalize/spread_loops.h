// A scatter or a scan is one chain of steps for each column, which leaves a GPU idle unless the columns are
// many. This pass rewrites the others as short chains, whose order depends on the indices alone.
#pragma once

#include <optional>

#include "compiler/ir/graph.h"
#include "passes/cost/cost_model.h"

namespace cutline {

// Nothing if the graph may stay as it is.
std::optional<Graph> spread_loops(const Graph& graph, const Hardware& hardware);

}  // namespace cutline
