// Brings a graph into the forms that kernels and libraries run. It comes before the cut, so that how a sum is
// split, and so its rounding, cannot depend on what is saved or fused.
#pragma once

#include "compiler/ir/graph.h"
#include "passes/cost/cost_model.h"

namespace cutline {

// Afterwards:
//  - a Reduce is a Sum, Product, Min, Max or MaxSumExp along the rows of a matrix, a Scan runs down the
//    columns of one, and neither is empty;
//  - every operand of a matmul, loop or opaque op has strides that it can take;
//  - every output and gradient is a whole tensor of its own, laid out as the caller wants, though
//    gradients may lie side by side in one tensor;
//  - an update's value is a copy that nothing else reads, which stands for the write to the input.
// Named values keep their names. What is added has none. Attention must have been expanded.
Graph legalize(const Graph& graph, const Hardware& hardware);

}  // namespace cutline
