// Which pass of a step needs each node of a joint graph.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace cutline {

// The earliest need wins: a node that both passes read is Forward.
enum class Phase : uint8_t { Dead, Backward, Forward };

// For each node. Forward gives the outputs and updates; pinned nodes are at least Backward.
std::vector<Phase> phases_of_nodes(const Graph& graph);

}  // namespace cutline
