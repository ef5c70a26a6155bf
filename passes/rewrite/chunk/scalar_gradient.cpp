#include "passes/rewrite/chunk/scalar_gradient.h"

#include <algorithm>

#include "passes/analysis/linearity.h"

namespace cutline::chunk {
namespace {

bool is_computed_from(const Graph& graph, ValueId value, const std::set<NodeId>& given) {
  std::set<NodeId> pending{graph.values[value].producer};
  while (!pending.empty() && *pending.rbegin() >= *given.begin()) {
    const NodeId id = pending.extract(std::prev(pending.end())).value();
    if (given.contains(id)) return true;
    for (const ValueId operand : graph.nodes[id].operands) pending.insert(graph.values[operand].producer);
  }
  return false;
}

void move_root_towards_tangent(const Graph& graph, const std::vector<bool>& from_tangent,
                               const std::set<NodeId>& given, ScalarGradient& gradient) {
  while (const Node* node = graph.producer(gradient.root)) {
    std::set<ValueId> varying;
    for (const ValueId operand : node->operands) {
      if (from_tangent[operand]) {
        varying.insert(operand);
      } else if (is_computed_from(graph, operand, given)) {
        return;
      }
    }
    if (varying.size() != 1 || graph.type(*varying.begin()).elements() != 1) return;
    if (!is_linear_in_tangents(graph, from_tangent, *node)) return;
    gradient.nodes.insert(graph.values[gradient.root].producer);
    gradient.root = *varying.begin();
  }
}

}  // namespace

std::optional<ScalarGradient> find_scalar_gradient(const Graph& graph, const std::vector<bool>& from_tangent,
                                                   const std::set<NodeId>& given) {
  // Values by their producers, so that the latest is explained first.
  std::set<std::pair<NodeId, ValueId>> pending;
  const auto add = [&](ValueId value) {
    if (from_tangent[value]) pending.emplace(graph.values[value].producer, value);
  };
  for (const NodeId id : given) add(graph.nodes[id].result());

  ScalarGradient gradient;
  while (!pending.empty()) {
    const auto [id, value] = pending.extract(std::prev(pending.end())).value();
    if (pending.empty() && graph.type(value).elements() == 1 && !given.contains(id)) {
      if (!is_float(graph.type(value).dtype)) break;
      gradient.root = value;
      move_root_towards_tangent(graph, from_tangent, given, gradient);
      return gradient;
    }
    if (id == kNone) break;
    const Node& node = graph.nodes[id];
    if ((node.is_matmul() && !given.contains(id)) || !is_linear_in_tangents(graph, from_tangent, node)) break;
    gradient.nodes.insert(id);
    std::ranges::for_each(node.operands, add);
  }
  return std::nullopt;
}

}  // namespace cutline::chunk
