// Gives every output memory of its own, in the caller's layout.
#pragma once

#include "compiler/ir/graph.h"

namespace cutline {

// Appends a copy wherever an output's producer cannot write it in place. With `callers_memory`, as in a loop
// body, no two outputs may share storage either.
void give_outputs_storage(Graph& graph, bool callers_memory);

}  // namespace cutline
