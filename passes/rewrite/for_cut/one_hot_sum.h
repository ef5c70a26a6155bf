// The sum over i < n of f(i == index) is f(true) + (n - 1) * f(false), if the index lies in the row.
#pragma once

#include "compiler/ir/rewriter.h"

namespace cutline {

// If the `old` graph's node is such a sum, adds the closed form in its place and returns true.
bool rewrite_one_hot_sum(const Graph& old, const Node& node, Rewriter& rewriter);

}  // namespace cutline
