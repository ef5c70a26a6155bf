// Checks the contracts of op.h and graph.h, so that a faulty pass is caught where it ran.
#pragma once

#include <string_view>

#include "compiler/ir/graph.h"

namespace cutline {

// An InternalError that names `after_pass`, the node and the broken rule. Cheap enough to run in every build.
void verify(const Graph& graph, std::string_view after_pass);

// The same as a value, for a graph that a user wrote.
std::optional<std::string> broken_rule(const Graph& graph);

}  // namespace cutline
