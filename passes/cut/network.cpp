#include "passes/cut/network.h"

#include <algorithm>

#include <fmt/core.h>

namespace cutline {
namespace {

// Why `id` may not run again: "'v', a view of 'x', is marked recompute=never".
std::string reason_to_run_once(const CutProblem& problem, NodeId id) {
  const Graph& graph = problem.graph;
  const std::string name = graph.origin_name(graph.nodes[id]);
  if (graph.nodes[id].pinned())
    return fmt::format("'{}' is a collective or has an effect, so it runs once", name);
  for (const Node& view : graph.nodes) {
    if (graph.nodes[id].recompute == Recompute::Never) break;
    if (view.kind() != OpKind::View || view.recompute != Recompute::Never) continue;
    const ValueId base = problem.storage[view.result()];
    if (base != kNone && problem.producer(base) == id && !graph.values[view.result()].name.empty())
      return fmt::format("'{}', a view of '{}', is marked recompute=never", graph.origin_name(view), name);
  }
  return fmt::format("'{}' is marked recompute=never", name);
}

// The user's names along `path`, and on to the backward node or the gradient that it leads to.
std::string describe_path(const CutProblem& problem, const std::vector<ValueId>& path) {
  const Graph& graph = problem.graph;
  std::vector<std::string> names;
  names.reserve(path.size() + 1);
  for (const ValueId value : path) names.push_back(graph.origin_name(*graph.producer(value)));
  const std::vector<NodeId>& readers = problem.readers[path.back()];
  const auto reader =
      std::ranges::find_if(readers, [&](NodeId id) { return problem.place[id] == Place::Backward; });
  names.push_back(reader == readers.end() ? "a gradient" : graph.origin_name(graph.nodes[*reader]));
  names.erase(std::unique(names.begin(), names.end()), names.end());
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : " -> ") + name;
  return text;
}

}  // namespace

CutNetwork::CutNetwork(const CutProblem& problem)
    : problem_(problem), vertex_of_node_(problem.graph.nodes.size(), -1) {
  for (ValueId value = 0; value < problem.wanted.size(); ++value) {
    if (problem.wanted[value] || problem.is_input(value)) values_.push_back(value);
  }
  vertices_ += values_.size();
  for (const ValueId value : values_) {
    const NodeId id = problem.producer(value);
    if (id == kNone || vertex_of_node_[id] >= 0) continue;
    nodes_.push_back(id);
    vertex_of_node_[id] = vertices_;
    vertices_ += problem.place[id] == Place::Either ? 2 : 1;
  }
  std::vector<FlowNetwork::Edge> edges = make_edges();
  edges_ = edges.size();
  flow_.emplace(vertices_, std::move(edges));
}

// A node that only backward needs has a second vertex, on the source's side if forward runs it for the sake
// of a saved value. Only then does running it in backward cost anything.
std::vector<FlowNetwork::Edge> CutNetwork::make_edges() {
  const auto in_forward = [&](NodeId id) {
    return problem_.place[id] == Place::Either ? vertex_of_node_[id] + 1 : FlowNetwork::kSource;
  };
  std::vector<int> vertex_of_value(problem_.wanted.size());
  std::vector<FlowNetwork::Edge> edges;
  edges.reserve(2 * vertices_);
  for (const NodeId id : nodes_) edges.push_back({in_forward(id), vertex_of_node_[id]});
  for (int i = 0; i < values_.size(); ++i) {
    vertex_of_value[values_[i]] = 2 + i;
    const NodeId id = problem_.producer(values_[i]);
    edges.push_back({id == kNone ? FlowNetwork::kSource : vertex_of_node_[id], 2 + i});
  }
  for (const NodeId id : nodes_) {
    const bool either = problem_.place[id] == Place::Either;
    if (either) edges.push_back({vertex_of_node_[id], in_forward(id)});
    for (const ValueId value : problem_.reads[id]) {
      if (problem_.is_input(value) && !problem_.pays_for_inputs(id)) continue;
      edges.push_back({vertex_of_value[value], vertex_of_node_[id]});
      if (problem_.place_of(value) == Place::Either)
        edges.push_back({in_forward(id), in_forward(problem_.producer(value))});
    }
  }
  for (const ValueId value : problem_.demands) edges.push_back({vertex_of_value[value], FlowNetwork::kSink});
  return edges;
}

std::vector<double> CutNetwork::capacities(const CutCosts& costs, double price) const {
  std::vector<double> capacities;
  capacities.reserve(edges_);
  for (const NodeId id : nodes_) capacities.push_back(costs.rerun[id].total());
  for (const ValueId value : values_)
    capacities.push_back(costs.save[value].total() + price * static_cast<double>(costs.bytes[value]));
  capacities.resize(edges_, kInfinite);
  return capacities;
}

std::optional<std::string> CutNetwork::conflict(const CutCosts& costs) const {
  std::vector<ValueId> path;
  for (const int vertex : flow_->infinite_path(capacities(costs, 0))) {
    if (vertex >= 2 && vertex - 2 < values_.size()) path.push_back(values_[vertex - 2]);
  }
  if (path.empty()) return std::nullopt;
  const auto marked = std::ranges::find_if(
      path, [&](ValueId value) { return problem_.keep_mark[value] == Recompute::Always; });
  const std::string unsaved = marked == path.end()
                                  ? "the graph names no value after it that could be saved"
                                  : fmt::format("'{}' is marked recompute=always", problem_.name_of(*marked));
  return fmt::format("the recompute marks conflict: {}, but {}, and backward needs it along {}",
                     reason_to_run_once(problem_, problem_.producer(path.front())), unsaved,
                     describe_path(problem_, path));
}

Cut CutNetwork::solve(const CutCosts& costs, double price) const {
  const std::vector<bool> in_backward = flow_->sink_side(capacities(costs, price));
  Cut cut(problem_.wanted.size());
  for (const ValueId value : values_)
    cut[value] = !problem_.is_input(value) && !in_backward[vertex_of_node_[problem_.producer(value)]] &&
                 costs.save[value].total() < kInfinite;
  return cut;
}

}  // namespace cutline
