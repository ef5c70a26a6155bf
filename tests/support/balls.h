// Ball arithmetic on the primitive ops, for Expectation.
#pragma once

#include <vector>

#include "tests/support/expectation.h"

namespace cutline::testing {

Ball exact(const Tensor& tensor);

// A ball for each of the graph's values.
std::vector<Ball> bound_values(const Graph& graph, const std::vector<Ball>& inputs, uint64_t seed);

}  // namespace cutline::testing
