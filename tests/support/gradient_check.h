// Checks built gradients against central differences in float64.
#pragma once

#include <string>

#include "compiler/ir/graph.h"
#include "runtime/tensor.h"

namespace cutline::testing {

// The first element of an input in `forward.differentiate` whose gradient is off, in words; empty if none is.
// The inputs must keep clear of points where the graph has no derivative.
std::string gradient_error(const Graph& forward, NamedTensors inputs);

}  // namespace cutline::testing
