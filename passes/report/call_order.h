// A schedule in the terms of the user's graph, for a framework that runs the calls with its own kernels.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "passes/fuse/step_plan.h"

namespace cutline {

// The names of the user's nodes that one pass runs, in order. A node that runs twice is there twice; views
// and generators are left out, as in the schedule.
std::vector<std::string> call_order(const Graph& graph, std::span<const NodeId> pass);

// The named values whose storage `pass` writes to memory. Its other values exist only inside kernels.
std::vector<std::string> stored_values(const Graph& graph, const StepPlan& step, Pass pass);

}  // namespace cutline
