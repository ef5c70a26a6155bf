// The cut that PyTorch 2.14's min-cut partitioner makes at its default settings, as a baseline. It prices no
// recomputation: five rules ban some nodes from it, and the rest are free.
#pragma once

#include <vector>

#include "passes/cut/problem.h"

namespace cutline {

// The values that PyTorch would save; views and inputs may be among them. The rules are applied to
// the ATen calls of `trace`. Without a trace, or if its backward is ours, primitives stand in for them.
std::vector<ValueId> saved_by_pytorch(const CutProblem& problem, const Trace* trace, double distance_base);

}  // namespace cutline
