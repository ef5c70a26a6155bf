#include "passes/fuse/facts.h"

#include <algorithm>

#include "passes/fuse/loop_body.h"

namespace cutline {
namespace {

// [4, 1] in [4, 8] has divisor 8. [1, 8] in [4, 8] is irregular.
int64_t broadcast_divisor(const Shape& from, const Shape& to) {
  int64_t divisor = 1;
  bool trailing = true;
  for (size_t back = 1; back <= to.size(); ++back) {
    const int64_t size = back <= from.size() ? from[from.size() - back] : 1, wanted = to[to.size() - back];
    if (size != wanted && !trailing) return kIrregular;
    if (size != wanted) divisor *= wanted;
    trailing &= size == 1;
  }
  return divisor;
}

int64_t view_divisor(const Graph& graph, const Node& view) {
  const Shape& from = graph.type(view.operands[0]).shape;
  if (view.as<op::Broadcast>()) return broadcast_divisor(from, graph.type(view.result()).shape);
  if (const auto* permute = view.as<op::Permute>()) {
    int last = -1;
    for (const int dim : permute->order) {
      if (from[dim] == 1) continue;
      if (dim < last) return kIrregular;
      last = dim;
    }
    return 1;
  }
  return view.has(KeepsOrder) ? 1 : kIrregular;
}

int64_t operand_divisor(const Graph& graph, const Node& node, size_t operand) {
  if (node.access(operand) != Access::Aligned) return kIrregular;
  if (node.kind() != OpKind::Pointwise) return 1;
  return broadcast_divisor(graph.type(node.operands[operand]).shape, graph.type(node.result()).shape);
}

Domain domain_of(const Graph& graph, const Node& node) {
  if (node.kind() == OpKind::Call) return {};
  if (!node.as<op::Reduce>() && !node.as<op::ColumnReduce>())
    return {.elements = graph.type(node.result()).elements()};
  const Shape& matrix = graph.type(node.operands[0]).shape;
  const auto* column = node.as<op::ColumnReduce>();
  return {.elements = matrix[0] * matrix[1],
          .rows = matrix[0],
          .columns = matrix[1],
          .block = column ? column->block : 0,
          .stride = column ? column->stride : 1,
          .row_reductions = column ? 0 : 1,
          .column_reductions = column ? 1 : 0};
}

// For each value, the edge by which an element-for-element reader would reach its storage.
std::vector<Edge> edges_to_storage(const GraphFacts& facts) {
  const Graph& graph = facts.graph;
  std::vector<Edge> edges(graph.values.size());
  for (ValueId value = 0; value < std::ssize(edges); ++value)
    edges[value] = {value, value, 1, facts.elements[value]};
  for (const Node& node : graph.nodes) {
    if (node.kind() == OpKind::Generator) edges[node.result()].storage = kNone;
    if (node.kind() != OpKind::View) continue;
    const Edge& operand = edges[node.operands[0]];
    Edge& edge = edges[node.result()];
    edge.storage = operand.storage;
    edge.divisor = operand.divisor * view_divisor(graph, node);
    edge.elements = std::min(edge.elements, operand.elements);
  }
  return edges;
}

// For each value, the index arithmetic of the views behind it. That of a few views mostly cancels.
std::vector<int> view_costs(const Graph& graph) {
  constexpr int kFreeViews = 16, kEach = 10;
  std::vector<int> costs = view_depths(graph);
  for (int& cost : costs) cost = kEach * std::max(0, cost - kFreeViews);
  return costs;
}

}  // namespace

GraphFacts::GraphFacts(const Graph& graph, const Hardware& hardware, bool is_body)
    : graph(graph),
      hardware(hardware),
      is_body(is_body),
      layouts(padded_layouts(graph)),
      storage(storage_of_values(graph)),
      elements(graph.values.size()),
      bytes(graph.values.size()),
      nodes(graph.nodes.size()) {
  for (ValueId value = 0; value < std::ssize(graph.values); ++value) {
    const TensorType& type = graph.type(value);
    elements[value] = type.elements();
    if (is_half(type.dtype)) row_lanes = 8;
    if (storage[value] == value && layouts[value])
      bytes[value] = element_span(type.shape, layouts[value]->strides) * size_of(type.dtype);
    most_bytes = std::max(most_bytes, bytes[value]);
    if (bytes[value] > elements[value] * size_of(type.dtype)) padded_lengths.insert(type.shape.back());
  }
  const std::vector<Edge> to_storage = edges_to_storage(*this);
  const std::vector<int> view_cost = view_costs(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    nodes[id].kind = node.kind();
    if (node.kind() == OpKind::Generator || node.kind() == OpKind::View) continue;
    nodes[id] = {node.kind(), domain_of(graph, node), scalar_ops_per_element(node), false,
                 static_cast<int32_t>(edges.size())};
    for (size_t i = 0; i < node.operands.size(); ++i) {
      Edge edge = to_storage[node.operands[i]];
      edge.divisor *= operand_divisor(graph, node, i);
      const bool whole = node.kind() == OpKind::Call || node.access(i) == Access::Whole;
      const int64_t reads = whole ? elements[node.operands[i]] : nodes[id].domain.elements;
      edge.elements = std::min(edge.elements, reads);
      edge.repeats = edge.divisor == kIrregular && (reads > edge.elements || node.as<op::Search>());
      edges.push_back(edge);
      nodes[id].cost += view_cost[node.operands[i]];
    }
    if (const auto* loop = node.as<op::Loop>()) {
      for (const Graph* body : {loop->body.get(), loop->tail.get()}) {
        if (body && !bodies.contains(body))
          bodies[body] = std::make_shared<const PlannedBody>(*body, hardware);
      }
    }
  }
  for (const Update& update : graph.updates) nodes[graph.values[update.value].producer].writes_back = true;
}

}  // namespace cutline
