// Finds the inputs that index something, so that valid random data can be drawn for them.
#pragma once

#include "compiler/ir/graph.h"

namespace cutline {

// For each value, the size of the smallest dimension that its elements index, unchanged by arithmetic.
std::vector<std::optional<int64_t>> index_bounds(const Graph& graph);

}  // namespace cutline
