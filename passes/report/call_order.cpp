#include "passes/report/call_order.h"

#include <algorithm>

namespace cutline {
namespace {

// One execution of a user's node. Its primitives need not be next to each other, so it stands where it first
// has a result to show, or else where it ends.
struct Run {
  OriginId origin = kNone;
  size_t position = 0;
  bool has_result = false;
};

std::vector<bool> nodes_with_named_results(const Graph& graph) {
  const std::vector<ValueId> storage = storage_of_values(graph);
  std::vector<bool> named(graph.nodes.size());
  for (size_t value = 0; value < graph.values.size(); ++value) {
    const NodeId producer = graph.values[storage[value]].producer;
    if (producer != kNone && !graph.values[value].name.empty()) named[producer] = true;
  }
  return named;
}

}  // namespace

std::vector<std::string> call_order(const Graph& graph, std::span<const NodeId> pass) {
  const std::vector<bool> named = nodes_with_named_results(graph);
  std::vector<Run> runs;
  std::vector<int32_t> run_of_origin(graph.origins.size(), kNone), run_of_node(graph.nodes.size(), kNone);
  for (size_t position = 0; position < pass.size(); ++position) {
    const NodeId id = pass[position];
    const OriginId origin = graph.nodes[id].origin;
    if (origin == kNone) continue;
    int32_t& current = run_of_origin[origin];
    if (current == kNone || run_of_node[id] == current) {
      current = static_cast<int32_t>(runs.size());
      runs.emplace_back();
    }
    run_of_node[id] = current;
    if (!runs[current].has_result) runs[current] = {origin, position, named[id]};
  }
  std::ranges::sort(runs, {}, &Run::position);
  std::vector<std::string> names;
  names.reserve(runs.size());
  for (const Run& run : runs) names.push_back(graph.origins[run.origin].name);
  return names;
}

std::vector<std::string> stored_values(const Graph& graph, const StepPlan& step, Pass pass) {
  std::vector<bool> stored(graph.values.size());
  for (const Lifetime& lifetime : step.lifetimes) {
    if (lifetime.value != kNone && step.tasks[lifetime.first].pass == pass) stored[lifetime.value] = true;
  }
  const std::vector<ValueId> storage = storage_of_values(graph);
  std::vector<std::string> names;
  for (size_t value = 0; value < graph.values.size(); ++value) {
    if (stored[storage[value]] && !graph.values[value].name.empty())
      names.push_back(graph.values[value].name);
  }
  return names;
}

}  // namespace cutline
