// Keeps backward from reading memory that the caller may overwrite once forward has run.
#pragma once

#include <span>

#include "compiler/ir/graph.h"

namespace cutline {

// The copies take memory only if they are saved. Only a budget that nothing else meets makes backward read
// one of the named inputs after all.
Graph read_through_copies(const Graph& graph, std::span<const std::string> inputs);

void copy_outputs(Graph& graph, std::span<const std::string> outputs);

}  // namespace cutline
