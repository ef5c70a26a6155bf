// A model that returns its logits beside its loss adds their tangent to the loss's gradient, which can then
// not be made in forward, chunk by chunk. Backward is linear, so the two can go separate ways.
#pragma once

#include "compiler/ir/graph.h"

namespace cutline {

// What comes of the named tangent is added to the rest only after the first matmul or reduction. That repeats
// those matmuls, in the calls that have the tangent.
Graph separate_tangent(const Graph& graph, std::string_view tangent);

}  // namespace cutline
