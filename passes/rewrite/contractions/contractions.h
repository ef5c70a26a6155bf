// Makes the speed of a contraction independent of how it was spelled, and runs many small matmuls as one.
//
// - A matmul, a sum of products, or either under a further sum, is traced back through its operands' views to
//   the indices that it runs over. The cost model then picks a library call or a fused loop for it.
// - Independent matmuls of one shape become one batched call, together with the equal work around them.
//
// Sums may change in their last bits. Run this after simplify, which would remove the copies that it makes,
// and before rewrite_for_cut.
#pragma once

#include <optional>

#include "compiler/ir/graph.h"
#include "passes/cost/device.h"
#include "passes/rewrite/contractions/notes.h"

namespace cutline {

// The two steps, in order. The second gives nothing if no batch would gain.
Graph choose_contraction_forms(Graph graph, const Device& device, ContractionNotes& notes);
std::optional<Graph> batch_contractions(const Graph& graph, const Device& device, ContractionNotes& notes);

}  // namespace cutline
