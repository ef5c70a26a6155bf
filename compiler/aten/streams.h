#pragma once

#include "compiler/ir/graph.h"

namespace cutline::aten {

// Numbers the random streams from 0: first those that forward's results need, in order, then the others. So
// one seed gives the same draws whether or not the step was traced with its gradients, which a reentrant
// checkpoint counts on.
void number_streams(Graph& graph);

}  // namespace cutline::aten
