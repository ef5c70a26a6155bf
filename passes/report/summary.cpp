#include "passes/report/summary.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <unordered_set>

namespace cutline {
namespace {

Origin origin_of(const Graph& graph, const Node& node) {
  if (node.origin != kNone) return graph.origins[node.origin];
  return {.name = graph.origin_name(node), .op = std::string(name_of(node.op))};
}

std::vector<std::string> views_marked_never(const CutProblem& problem, const Choice& choice) {
  const Graph& graph = problem.graph;
  std::vector<bool> held(graph.values.size());
  for (const GraphInput& input : graph.inputs) held[input.value] = input.role != Role::Tangent;
  for (const ValueId value : choice.saved) held[value] = true;
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    if (node.kind() != OpKind::View || node.recompute != Recompute::Never) continue;
    const ValueId view = node.result(), base = problem.storage[view];
    if (base != kNone && held[base] && problem.known_as[base] != view && !graph.values[view].name.empty())
      names.push_back(graph.values[view].name);
  }
  return names;
}

std::vector<RecomputedNode> recomputed_nodes(const CutProblem& problem, const Choice& choice) {
  const Graph& graph = problem.graph;
  std::vector<int> runs(graph.nodes.size());
  for (const auto* pass : {&choice.schedule.forward, &choice.schedule.backward}) {
    for (const NodeId id : *pass) ++runs[id];
  }
  std::map<OriginId, RecomputedNode> by_origin;
  for (const NodeId id : choice.recomputed) {
    const Node& node = graph.nodes[id];
    if (node.origin == kNone) continue;
    RecomputedNode& entry = by_origin[node.origin];
    if (entry.origin.name.empty()) entry.origin = graph.origins[node.origin];
    const double flops = static_cast<double>(matrix_flops(graph, node)) * (runs[id] - 1);
    entry.flops = flops + static_cast<double>(entry.flops) < 0x1p62
                      ? entry.flops + matrix_flops(graph, node) * (runs[id] - 1)
                      : int64_t{1} << 62;
  }
  std::vector<RecomputedNode> nodes;
  nodes.reserve(by_origin.size());
  for (auto& [origin, node] : by_origin) nodes.push_back(std::move(node));
  return nodes;
}

template <typename Item, typename Name>
std::vector<Item> only_in(const std::vector<Item>& items, const std::vector<Item>& others,
                          Name name_of_item) {
  std::unordered_set<std::string> names;
  for (const Item& other : others) names.insert(name_of_item(other));
  std::vector<Item> found;
  std::ranges::copy_if(items, std::back_inserter(found),
                       [&](const Item& item) { return !names.contains(name_of_item(item)); });
  return found;
}

}  // namespace

CutSummary summarize(const Plan& plan) {
  return summarize(CutProblem(plan.graph, !plan.options.rewrites()), plan);
}

CutSummary summarize(const CutProblem& problem, const Choice& choice) {
  const Graph& graph = problem.graph;
  CutSummary summary{.saved_views = views_marked_never(problem, choice),
                     .recomputed = recomputed_nodes(problem, choice),
                     .totals = choice.totals};
  for (const Node& node : graph.nodes) {
    if (node.is_in_pieces()) summary.in_pieces.push_back(graph.origin_name(node));
  }
  const std::unordered_set offloaded(choice.schedule.offloading.values.begin(),
                                     choice.schedule.offloading.values.end());
  for (const ValueId value : choice.saved) {
    summary.saved.push_back({.value = value,
                             .name = problem.name_of(value),
                             .type = graph.type(problem.known_as[value]),
                             .bytes = problem.bytes[value],
                             .origin = origin_of(graph, *graph.producer(value)),
                             .is_offloaded = offloaded.contains(value)});
  }
  std::ranges::stable_sort(summary.saved, std::greater(), &SavedValue::bytes);
  return summary;
}

Comparison compare(const CutSummary& first, const CutSummary& second) {
  const auto value_name = [](const SavedValue& value) { return value.name; };
  const auto node_name = [](const RecomputedNode& node) { return node.origin.name; };
  Comparison comparison{.first = first.totals,
                        .second = second.totals,
                        .saved_by_first = only_in(first.saved, second.saved, value_name),
                        .saved_by_second = only_in(second.saved, first.saved, value_name),
                        .recomputed_by_first = only_in(first.recomputed, second.recomputed, node_name),
                        .recomputed_by_second = only_in(second.recomputed, first.recomputed, node_name)};
  comparison.saved_by_both = first.saved.size() - comparison.saved_by_first.size();
  return comparison;
}

}  // namespace cutline
