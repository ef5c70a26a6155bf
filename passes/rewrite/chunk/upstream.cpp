#include "passes/rewrite/chunk/upstream.h"

#include <algorithm>

namespace cutline::chunk {

Upstream follow_upstream(const Uses& uses, ValueId value, const Rows& rows, Phase phase) {
  const Graph& graph = uses.graph;
  const int64_t elements = graph.type(value).elements();
  Upstream best{value, rows};
  std::map<NodeId, Split> passed;
  // The large values that are still to be accounted for, by their producers.
  std::map<std::pair<NodeId, ValueId>, Rows> open{{{graph.values[value].producer, value}, rows}};
  while (!open.empty()) {
    const auto [made, its_rows] = *open.rbegin();
    const auto [id, latest] = made;
    // A wider type is worth starting from only if other work needs that value too.
    const bool is_shared =
        std::ranges::any_of(uses.readers[latest], [&](NodeId one) { return !passed.contains(one); });
    if (open.size() == 1 && graph.type(latest).elements() == elements &&
        (is_shared || id == kNone || graph.type(latest).bytes() <= graph.type(value).bytes()))
      best = {latest, its_rows, passed};
    open.erase(made);
    if (id == kNone || uses.phases[id] != phase) break;
    const Node& node = graph.nodes[id];
    const bool is_light = node.kind() == OpKind::View || node.kind() == OpKind::Pointwise;
    std::optional<Split> split =
        is_light && !is_kept(node) ? split_by_result(graph, node, its_rows) : std::nullopt;
    if (!split) break;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const ValueId operand = node.operands[i];
      const Piece& piece = split->operands[i];
      // The halves of a rotation are large, and what it takes for each position is not.
      if (!piece.rows || 3 * graph.type(operand).elements() <= elements) continue;
      if (graph.producer(operand) && graph.producer(operand)->kind() == OpKind::Generator) continue;
      if (!piece.rows->window.is_all() || element_count(piece.shape) != graph.type(operand).elements())
        return best;
      if (open.try_emplace({graph.values[operand].producer, operand}, *piece.rows).first->second !=
          *piece.rows)
        return best;
    }
    passed.emplace(id, *std::move(split));
  }
  return best;
}

}  // namespace cutline::chunk
