// Reverse-mode differentiation of the primitive ops, for graphs that say `differentiate`.
//
// Where no derivative exists it follows PyTorch: ties in a minimum or maximum share the gradient evenly, abs
// has slope 0 at 0, and every update of a replacing scatter gets the gradient, even one that was overwritten.
// Gradients of 16-bit values are worked out and summed in f32. It leaves repeated work behind, so run
// simplify next.
#pragma once

#include "compiler/ir/graph.h"

namespace cutline {

// Adds a tangent input "tangent.OUTPUT" for each float output, and a gradient for each input in
// `graph.differentiate`. The tangent of a single number defaults to 1, and that of an output which no
// gradient passes through may be left out too. A UserError for an input that is not a float, or an opaque op
// on the way.
Graph differentiate(const Graph& graph);

}  // namespace cutline
