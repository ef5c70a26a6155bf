// A plan's whole graph in Graphviz's language, with nothing folded.
#pragma once

#include "passes/plan.h"

namespace cutline::viewer {

// A cluster for each pass and each fused kernel. Saved tensors lie between the passes.
std::string to_dot(const Plan& plan);

}  // namespace cutline::viewer
