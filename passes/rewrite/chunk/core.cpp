#include "passes/rewrite/chunk/core.h"

#include <algorithm>

namespace cutline::chunk {
namespace {

template <typename T>
T pop(std::vector<T>& stack) {
  const T top = stack.back();
  stack.pop_back();
  return top;
}

}  // namespace

Uses::Uses(const Graph& graph)
    : graph(graph),
      phases(phases_of_nodes(graph)),
      from_tangent(depends_on_tangent(graph)),
      readers(graph.values.size()) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (phases[id] == Phase::Dead) continue;
    for (const ValueId operand : graph.nodes[id].operands) readers[operand].push_back(id);
  }
  for (const NamedValue& output : graph.outputs) results.emplace(output.value, output.name);
  for (const NamedValue& gradient : graph.gradients) results.emplace(gradient.value, "grad." + gradient.name);
  for (const Update& update : graph.updates) results.emplace(update.value, graph.label(update.input));
}

Core::Core(const Uses& uses, NodeId seed, const Rows& rows)
    : uses_(uses), graph_(uses.graph), seed_(graph_.nodes[seed].result()) {
  std::optional<Split> split = split_by_result(graph_, graph_.nodes[seed], rows);
  if (!split) return;
  // Each half of a gated MLP's projection is wide. What is no wider than the matmul's input is not.
  const Piece& input = split->operands[split->operands[0].rows ? 0 : 1];
  least_wide_ = std::max(graph_.type(seed_).elements() / 5 * 2, element_count(input.shape) + 1);
  closed_ = add(seed, *std::move(split));
  while (closed_ && !(unvisited_.empty() && unread_.empty()))
    closed_ = unvisited_.empty() ? add_readers(pop(unread_)) : visit(pop(unvisited_));
}

bool Core::is_wide(ValueId value) const { return graph_.type(value).elements() >= least_wide_; }

std::optional<Split> Core::split_of_operand(ValueId operand, const Piece& piece) const {
  const Node* producer = graph_.producer(operand);
  if (!piece.rows || !producer || !is_wide(operand)) return std::nullopt;
  const bool keep = producer->recompute == Recompute::Never || producer->recompute == Recompute::Avoid;
  if ((keep && !is_held(operand)) || element_count(piece.shape) != graph_.type(operand).elements())
    return std::nullopt;
  return split_by_result(graph_, *producer, *piece.rows);
}

KeptWhole Core::blame(KeptWhole::Cause cause, std::string culprit) const {
  return {graph_.label(seed_), graph_.type(seed_), cause, std::move(culprit)};
}

bool Core::add(NodeId id, Split split) {
  if (const auto known = splits_.find(id); known != splits_.end())
    return known->second.flow == split.flow && known->second.rows == split.rows;
  splits_.emplace(id, std::move(split));
  unvisited_.push_back(id);
  return true;
}

bool Core::visit(NodeId id) {
  const Node& node = graph_.nodes[id];
  if (node.is_matmul() || node.as<op::Scatter>() || node.as<op::Scan>()) hold_results(id);
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const ValueId operand = node.operands[i];
    const Piece& piece = splits_.at(id).operands[i];
    // A mask for each sequence would have to be repeated for each of its rows.
    const int64_t elements = element_count(piece.shape);
    if (elements >= least_wide_ && elements != graph_.type(operand).elements()) return false;
    std::optional<Split> split = split_of_operand(operand, piece);
    if (split && !add(graph_.values[operand].producer, *std::move(split))) return false;
  }
  return true;
}

void Core::hold_results(NodeId id) {
  anchors_.insert(id);
  if (splits_.at(id).flow != Flow::ByRows) return;
  for (const ValueId result : graph_.nodes[id].results) {
    if (is_wide(result) && held_.insert(result).second) unread_.push_back(result);
  }
}

bool Core::add_readers(ValueId value) {
  const Node& producer = *graph_.producer(value);
  if (const auto result = uses_.results.find(value); result != uses_.results.end()) {
    kept_ = blame(KeptWhole::Cause::Output, result->second);
  } else if (producer.recompute == Recompute::Never) {
    kept_ = blame(KeptWhole::Cause::Mark, graph_.origin_name(producer));
  }
  if (kept_) return false;
  const Rows rows = splits_.at(graph_.values[value].producer).rows;
  for (const NodeId id : uses_.readers[value]) {
    const Node& node = graph_.nodes[id];
    const size_t operand = std::ranges::find(node.operands, value) - node.operands.begin();
    std::optional<Split> split = split_by_operand(graph_, node, operand, rows);
    if (!split || !add(id, *std::move(split))) return false;
    hold_results(id);
  }
  return true;
}

}  // namespace cutline::chunk
