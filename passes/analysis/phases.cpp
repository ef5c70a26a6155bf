#include "passes/analysis/phases.h"

#include <algorithm>

namespace cutline {

std::vector<Phase> phases_of_nodes(const Graph& graph) {
  std::vector<Phase> phases(graph.nodes.size(), Phase::Dead);
  const auto need = [&](ValueId value, Phase phase) {
    if (const NodeId node = graph.values[value].producer; node != kNone)
      phases[node] = std::max(phases[node], phase);
  };
  for (const NamedValue& output : graph.outputs) need(output.value, Phase::Forward);
  for (const Update& update : graph.updates) need(update.value, Phase::Forward);
  for (const NamedValue& gradient : graph.gradients) need(gradient.value, Phase::Backward);
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    if (graph.nodes[id].pinned()) phases[id] = std::max(phases[id], Phase::Backward);
    for (const ValueId operand : graph.nodes[id].operands) need(operand, phases[id]);
  }
  return phases;
}

}  // namespace cutline
