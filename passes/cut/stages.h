// Splits forward at its narrow places, such as the residual stream between blocks. Backward is ordered by
// these stages, and a peak-memory plan is chosen along them. Scopes play no part, so any graph will do.
#pragma once

#include "passes/cut/problem.h"

namespace cutline {

struct Stages {
  int count = 1;
  // For each node. A node that only backward needs has the stage by which its operands exist, and a Backward
  // node that of the forward work which it answers.
  // No Backward node has a later stage than one that it reads.
  std::vector<int> of_node;
  // For each value that forward computes, the last stage of forward that reads or makes it.
  std::vector<int> last_use;
};

Stages find_stages(const CutProblem& problem);

}  // namespace cutline
