// The text form of a graph, which docs/ir-text.md describes. Reading what was printed loses nothing.
#pragma once

#include <string>
#include <string_view>

#include "compiler/ir/graph.h"

namespace cutline {

struct GraphText {
  Graph graph;
  std::optional<Schedule> schedule;
};

//   graph square
//     input %x: f32[8, 3]
//     %xx: f32[8, 3] = mul(%x, %x)
//     %2: f32[8, 1] = reduce(%xx) combine=sum dims=[1] recompute=never
//     output y = %2
std::string to_text(const Graph& graph);
std::string to_text(const Graph& graph, const Schedule& schedule);

// For a message: one line, without its end, its origin or a loop's body.
std::string to_text(const Graph& graph, const Node& node);

// The graph is verified. A UserError starts with `where` and the line.
GraphText parse_graph_text(std::string_view bytes, std::string_view where);

// As the text spells them, in the order of their enumerations.
constexpr std::string_view kRoleWords[] = {"input", "parameter", "tangent"};
constexpr std::string_view kMarkWords[] = {"free", "never", "avoid", "prefer", "always"};
constexpr std::string_view kOffloadWords[] = {"free", "prefer", "must"};

}  // namespace cutline
