#include "passes/rewrite/for_cut/for_cut.h"

#include "compiler/ir/rewriter.h"
#include "passes/analysis/phases.h"
#include "passes/rewrite/for_cut/one_hot_sum.h"

namespace cutline {
namespace {

ValueId without_aliases(const Graph& graph, ValueId value) {
  while (graph.produced_by<op::Alias>(value)) value = graph.producer(value)->operands[0];
  return value;
}

// The node that gives `value` by applying `fn` in `dtype` with no further rounding, or null.
const Node* applied(const Graph& graph, ValueId value, Fn fn, DType dtype) {
  const Node* node = graph.producer(without_aliases(graph, value));
  const auto* elementwise = node ? node->as<op::Elementwise>() : nullptr;
  return elementwise && *elementwise == op::Elementwise{fn, dtype} && graph.type(value).dtype == dtype
             ? node
             : nullptr;
}

// If `sum` is sum(exp(x - max(x))) over the maximum's dimensions, the maximum's node; otherwise kNone.
NodeId maximum_under(const Graph& graph, const Node& sum) {
  const auto* reduce = sum.as<op::Reduce>();
  if (!reduce || reduce->combine != Combine::Sum) return kNone;
  const TensorType& type = graph.type(sum.result());
  const Node* exp = applied(graph, sum.operands[0], Fn::Exp, type.dtype);
  const Node* shift = exp ? applied(graph, exp->operands[0], Fn::Sub, type.dtype) : nullptr;
  if (!shift || is_float8(type.dtype)) return kNone;

  ValueId subtracted = without_aliases(graph, shift->operands[1]);
  if (graph.produced_by<op::Broadcast>(subtracted))
    subtracted = without_aliases(graph, graph.producer(subtracted)->operands[0]);
  const auto* maximum = graph.produced_by<op::Reduce>(subtracted);
  if (!maximum || *maximum != op::Reduce{Combine::Max, reduce->dims} || graph.type(subtracted) != type)
    return kNone;
  const ValueId x = graph.producer(subtracted)->operands[0];
  const bool same_rows = without_aliases(graph, x) == without_aliases(graph, shift->operands[0]) &&
                         graph.type(x).shape == graph.type(sum.operands[0]).shape;
  return same_rows ? graph.values[subtracted].producer : kNone;
}

// For each maximum that shares a pass with a sum of exponentials, that sum, and the reverse; else kNone.
std::vector<NodeId> pair_maxima_with_sums(const Graph& graph) {
  const std::vector<Phase> phases = phases_of_nodes(graph);
  std::vector<NodeId> partners(graph.nodes.size(), kNone);
  for (NodeId sum = 0; sum < std::ssize(graph.nodes); ++sum) {
    const NodeId maximum = maximum_under(graph, graph.nodes[sum]);
    if (maximum == kNone || partners[maximum] != kNone || phases[maximum] != phases[sum]) continue;
    if (graph.nodes[maximum].recompute != graph.nodes[sum].recompute) continue;
    partners[maximum] = sum;
    partners[sum] = maximum;
  }
  return partners;
}

bool selects(const Node& node) { return node.as<op::Slice>() || node.as<op::Restride>(); }

// For each value, whether it is a slice that should get a copy. The copy is free where it fuses into its
// readers. A library call would make it real, which pays only if little of the base is sliced at all: q, k
// and v together need the whole of theirs.
std::vector<bool> find_thin_slices(const Graph& graph) {
  std::vector<bool> thin(graph.values.size());
  if (graph.gradients.empty()) return thin;
  const std::vector<ValueId> storage = storage_of_values(graph);
  const std::vector<bool> in_backward = depends_on_tangent(graph);

  // A slice that is only sliced further needs no copy of its own.
  std::vector<bool> read_whole(graph.values.size()), read_by_call(graph.values.size());
  std::vector<int64_t> sliced_elements(graph.values.size());
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    const bool is_view = node.kind() == OpKind::View;
    for (const ValueId operand : node.operands) {
      if (!is_view || (!selects(node) && read_whole[node.result()])) read_whole[operand] = true;
      if (is_view ? read_by_call[node.result()] : node.kind() == OpKind::Call) read_by_call[operand] = true;
    }
    if (selects(node) && read_whole[node.result()])
      sliced_elements[storage[node.result()]] += graph.type(node.result()).elements();
  }

  for (const Node& node : graph.nodes) {
    if (!selects(node)) continue;
    const ValueId slice = node.result(), base = storage[slice];
    const Node* producer = graph.producer(base);
    if (!producer || producer->kind() == OpKind::Generator || in_backward[slice] || !read_whole[slice])
      continue;
    const int64_t whole = graph.type(base).elements();
    thin[slice] = 2 * graph.type(slice).elements() < whole && !is_float8(graph.type(slice).dtype) &&
                  (!read_by_call[slice] || 2 * sliced_elements[base] < whole);
  }
  return thin;
}

}  // namespace

Graph rewrite_for_cut(const Graph& graph) {
  const std::vector<NodeId> partners = pair_maxima_with_sums(graph);
  const std::vector<bool> thin = find_thin_slices(graph);
  Rewriter rewriter(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (partners[id] > id) {
      Builder& b = rewriter.at(node);
      const ValueId x = b.convert(rewriter[node.operands[0]], graph.type(node.result()).dtype);
      const auto [maximum, sum] = b.max_sum_exp(x, node.as<op::Reduce>()->dims);
      rewriter.replace(node.result(), maximum);
      rewriter.replace(graph.nodes[partners[id]].result(), sum);
    } else if (partners[id] == kNone && !rewrite_one_hot_sum(graph, node, rewriter)) {
      rewriter.keep(node);
    }
    if (selects(node) && thin[node.result()]) {
      Builder& b = rewriter.at(node);
      const ValueId copy = b.copy(rewriter[node.result()]);
      rewriter.replace(node.result(), copy);
      // The slice keeps the name, and the copy's label derives from it.
      b.graph().values[copy].name.clear();
    }
  }
  return without_dead_nodes(rewriter.finish());
}

}  // namespace cutline
