// Rewrites that give the cut better choices. Each matches a structure, wherever it occurs.
//
// - A maximum, and the sum of exp(x - maximum) over the same dimensions, become one MaxSumExp: one read of x
//   in place of two. It is made before the cut so that a recomputation sums in the same order.
// - A thin slice gets a compact copy, which the cut may save in place of the slice's whole base.
// - The sum of a row that is constant but for one position, as the gradient of a gather is, becomes
//   arithmetic on two numbers, so that the kernel which needs the sum does not walk the row twice.
//
// Sums may change in their last bits. Run this after simplify, which would remove the copies.
#pragma once

#include "compiler/ir/graph.h"

namespace cutline {

Graph rewrite_for_cut(const Graph& graph);

}  // namespace cutline
