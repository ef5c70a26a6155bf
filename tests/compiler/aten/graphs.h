// Small graphs for the lowering's tests.
#pragma once

#include "compiler/aten/lower.h"
#include "compiler/format/graph_json.h"
#include "compiler/ir/verify.h"
#include "runtime/error.h"
#include "tests/support/catch.h"

namespace cutline::testing {

// `inputs` is "x f32 [2, 3]; dy f32 [2]", where a name that starts with d is a tangent. The nodes start on
// line 2.
inline Graph lowered(std::string_view inputs, std::string_view nodes,
                     std::string_view rest = R"("outputs": ["y"])") {
  std::string list;
  while (!inputs.empty()) {
    const std::string_view input = inputs.substr(0, inputs.find("; "));
    inputs.remove_prefix(std::min(input.size() + 2, inputs.size()));
    const size_t first = input.find(' '), second = input.find(' ', first + 1);
    list += fmt::format(R"({{"name": "{}", "role": "{}", "dtype": "{}", "shape": {}}},)",
                        input.substr(0, first), input.starts_with('d') ? "tangent" : "data",
                        input.substr(first + 1, second - first - 1), input.substr(second));
  }
  const std::string text =
      fmt::format("{{\"format\": \"cutline-graph\", \"version\": 1, \"inputs\": [{}],\n\"nodes\": [{}], {}}}",
                  list, nodes, rest);
  Graph graph = lower(parse_trace(text, "g.json"));
  verify(graph, "lower");
  return graph;
}

inline std::string refusal_of(std::string_view inputs, std::string_view nodes,
                              std::string_view rest = R"("outputs": ["y"])") {
  return message_of<UserError>([&] { lowered(inputs, nodes, rest); });
}

// One node, named y.
inline std::string node(std::string_view op, std::string_view args, std::string_view more = "") {
  return fmt::format(R"({{"name": "y", "op": "{}", "args": [{}]{}{}}})", op, args, more.empty() ? "" : ", ",
                     more);
}

template <typename T>
int count_of(const Graph& graph) {
  int count = 0;
  for (const Node& one : graph.nodes) count += one.as<T>() ? 1 : 0;
  return count;
}

}  // namespace cutline::testing
