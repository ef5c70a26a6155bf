// Reduces the many shapes of reduction and scan to the few that kernel skeletons implement, and removes work
// on empty tensors.
#pragma once

#include "compiler/ir/graph.h"
#include "passes/cost/cost_model.h"

namespace cutline {

// How a reduction is split depends on its shape and the target alone.
Graph canonicalize_loops(const Graph& graph, const Hardware& hardware);

}  // namespace cutline
