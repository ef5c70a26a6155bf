// Backward for a call in which some outputs have no tangent. Zeros in their place would cost memory and time,
// and give NaN where a slope is infinite.
#pragma once

#include <span>

#include "passes/fuse/step_plan.h"

namespace cutline {

struct GraphFacts;

// Its forward pass is never run: it only stands for what the whole step's forward has left.
struct PartialBackward {
  // Legalised. It lacks the gradients that depend on absent tangents alone.
  Graph graph;
  Schedule schedule;
  // For each value that the whole step saves, its number there. kNone for the others.
  std::vector<ValueId> saved_as;
};

// The same schedule, less all that depends only on the named tangents.
PartialBackward without_tangents(const GraphFacts& facts, const Schedule& schedule,
                                 std::span<const std::string> absent);

}  // namespace cutline
