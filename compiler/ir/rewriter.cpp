#include "compiler/ir/rewriter.h"

#include <algorithm>

#include "runtime/error.h"

namespace cutline {
namespace {

// Applies `change` to every mention of a value outside the nodes and inputs.
template <typename Change>
void change_results(Graph& graph, Change change) {
  for (NamedValue& output : graph.outputs) change(output.value);
  for (NamedValue& gradient : graph.gradients) change(gradient.value);
  for (ValueId& input : graph.differentiate) change(input);
  for (Update& update : graph.updates) {
    change(update.input);
    change(update.value);
  }
}

}  // namespace

Rewriter::Rewriter(const Graph& old) : old_(old), mapped_(old.values.size(), kNone) {
  graph_.name = old.name;
  graph_.origins = old.origins;
  graph_.values.reserve(old.values.size() + old.values.size() / 4);
  graph_.nodes.reserve(old.nodes.size() + old.nodes.size() / 4);
  for (GraphInput input : old.inputs) {
    graph_.values.push_back(old.values[input.value]);
    input.value = mapped_[input.value] = static_cast<ValueId>(graph_.inputs.size());
    graph_.inputs.push_back(std::move(input));
  }
}

Builder& Rewriter::at(const Node& node) {
  builder_.set_origin(node.origin, node.recompute);
  return builder_;
}

std::vector<ValueId> Rewriter::operands_of(const Node& node) const {
  std::vector<ValueId> operands = node.operands;
  for (ValueId& operand : operands) {
    operand = mapped_[operand];
    ensure(operand != kNone, "a rewrite dropped a value that is still read");
  }
  return operands;
}

void Rewriter::replace(ValueId old, ValueId fresh) {
  ensure(old_.type(old) == graph_.type(fresh), "a rewrite changed a value's type");
  mapped_[old] = fresh;
  if (graph_.values[fresh].name.empty()) graph_.values[fresh].name = old_.values[old].name;
  if (!graph_.values[fresh].sizes) graph_.values[fresh].sizes = old_.values[old].sizes;
}

void Rewriter::keep(const Node& node, std::vector<ValueId> operands) {
  Node fresh{node.op, std::move(operands), node.results, node.origin, node.recompute};
  for (ValueId& result : fresh.results) {
    graph_.values.push_back(old_.values[result]);
    graph_.values.back().producer = static_cast<NodeId>(graph_.nodes.size());
    result = mapped_[result] = static_cast<ValueId>(graph_.values.size() - 1);
  }
  graph_.nodes.push_back(std::move(fresh));
}

Graph Rewriter::finish() {
  graph_.outputs = old_.outputs;
  graph_.gradients = old_.gradients;
  graph_.updates = old_.updates;
  graph_.differentiate = old_.differentiate;
  change_results(graph_, [&](ValueId& value) {
    value = mapped_[value];
    ensure(value != kNone, "a rewrite dropped a result");
  });
  return std::move(graph_);
}

Graph without_dead_nodes(Graph graph) {
  std::vector<bool> needed(graph.values.size()), alive(graph.nodes.size());
  change_results(graph, [&](ValueId value) { needed[value] = true; });
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    alive[id] = node.pinned() ||
                std::ranges::any_of(node.results, [&](ValueId value) { return bool(needed[value]); });
    if (!alive[id]) continue;
    for (const ValueId operand : node.operands) needed[operand] = true;
  }

  // Moves what stays, since this runs after most passes and copying would double their time.
  std::vector<Value> values;
  std::vector<ValueId> renumbered(graph.values.size(), kNone);
  values.reserve(graph.values.size());
  const auto move_value = [&](ValueId& value, NodeId producer) {
    values.push_back(std::move(graph.values[value]));
    values.back().producer = producer;
    value = renumbered[value] = static_cast<ValueId>(values.size() - 1);
  };
  for (GraphInput& input : graph.inputs) move_value(input.value, kNone);
  NodeId kept = 0;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (!alive[id]) continue;
    Node& node = graph.nodes[id];
    for (ValueId& operand : node.operands) operand = renumbered[operand];
    for (ValueId& result : node.results) move_value(result, kept);
    if (kept != id) graph.nodes[kept] = std::move(node);
    ++kept;
  }
  graph.nodes.resize(kept);
  graph.values = std::move(values);
  change_results(graph, [&](ValueId& value) { value = renumbered[value]; });
  return graph;
}

}  // namespace cutline
