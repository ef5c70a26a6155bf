#include "passes/compile/index_bounds.h"

#include <algorithm>
#include <ranges>

namespace cutline {
namespace {

// Whether the node's result holds elements of this operand, moved or chosen but not changed.
bool passes_on(const Node& node, size_t operand) {
  if (const auto* elementwise = node.as<op::Elementwise>())
    return elementwise->fn == Fn::Convert || (elementwise->fn == Fn::Select && operand > 0);
  return node.has(MovesElements) && (!node.as<op::Gather>() || operand == 0);
}

}  // namespace

std::vector<std::optional<int64_t>> index_bounds(const Graph& graph) {
  std::vector<std::optional<int64_t>> bounds(graph.values.size());
  const auto limit = [&](ValueId value, std::optional<int64_t> bound) {
    if (bound && is_integer(graph.type(value).dtype))
      bounds[value] = std::min(*bound, bounds[value].value_or(*bound));
  };
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (const auto* check = node.as<op::CheckIndex>()) limit(node.operands[0], check->size);
    const auto* loop = node.as<op::Loop>();
    const auto in_body = loop ? index_bounds(*loop->body) : decltype(bounds){};
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (loop) limit(node.operands[i], in_body[loop->body->inputs[i].value]);
      if (passes_on(node, i)) limit(node.operands[i], bounds[node.result()]);
    }
  }
  return bounds;
}

}  // namespace cutline
