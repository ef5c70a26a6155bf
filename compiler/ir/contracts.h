// What each primitive op asks of its operands and results.
#pragma once

#include "compiler/ir/graph.h"

namespace cutline {

// The first rule of op.h that the node breaks, or null. The node's operands and results must exist.
const char* broken_contract(const Graph& graph, const Node& node);

}  // namespace cutline
