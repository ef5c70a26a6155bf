#include "passes/rewrite/contractions/join_slices.h"

#include <algorithm>
#include <map>

#include "compiler/ir/rewriter.h"
#include "passes/rewrite/contractions/index_map.h"

namespace cutline::contractions {
namespace {

struct Joined {
  std::vector<ValueId> parts;
  int dim = 0;
};

bool is_free_sum(const Node* node) {
  const auto* elementwise = node ? node->as<op::Elementwise>() : nullptr;
  return elementwise && elementwise->fn == Fn::Add && node->recompute == Recompute::Free;
}

bool pads_with_zeros(const Graph& graph, const Node* node) {
  const auto* insert = node ? node->as<op::Insert>() : nullptr;
  const auto* base = insert ? graph.produced_by<op::Splat>(node->operands[0]) : nullptr;
  return base && insert->step == 1 && node->recompute == Recompute::Free &&
         std::visit([](auto number) { return number == 0; }, base->value);
}

// For each value, whether one sum reads it and no other node does.
std::vector<bool> find_inner_terms(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  std::vector<bool> inner(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId operand : node.operands) inner[operand] = ++uses[operand] == 1 && is_free_sum(&node);
  }
  return inner;
}

std::optional<Joined> tiles_summed_by(const Graph& graph, const Node& sum, const std::vector<bool>& inner) {
  const TensorType& type = graph.type(sum.result());
  std::map<int64_t, const Node*> by_start;
  for (std::vector<ValueId> terms = sum.operands; !terms.empty();) {
    const ValueId term = terms.back();
    terms.pop_back();
    const Node* node = graph.producer(term);
    const DType dtype = graph.type(term).dtype;
    if (inner[term] && is_free_sum(node) && (dtype == type.dtype || dtype == arithmetic_type(type.dtype))) {
      terms.insert(terms.end(), node->operands.begin(), node->operands.end());
    } else if (graph.type(term) != type || !pads_with_zeros(graph, node) ||
               !by_start.emplace(node->as<op::Insert>()->start, node).second) {
      return std::nullopt;
    }
  }
  Joined joined{.dim = by_start.begin()->second->as<op::Insert>()->dim};
  int64_t end = 0;
  for (const auto& [start, node] : by_start) {
    if (start != end || node->as<op::Insert>()->dim != joined.dim) return std::nullopt;
    joined.parts.push_back(node->operands[1]);
    end += graph.type(node->operands[1]).shape[joined.dim];
  }
  return end == type.shape[joined.dim] ? std::optional(joined) : std::nullopt;
}

std::optional<IndexMap> as_one_view(const Graph& graph, const Joined& joined) {
  const TensorType& type = graph.type(joined.parts[0]);
  if (joined.parts.size() < 2 || type.elements() == 0) return std::nullopt;
  IndexMap all = map_of(graph, joined.parts[0]);
  std::vector<int64_t> offsets;
  for (const ValueId part : joined.parts) {
    if (graph.type(part) != type) return std::nullopt;
    const IndexMap map = map_of(graph, part);
    if (map.base != all.base || map.runs != all.runs) return std::nullopt;
    offsets.push_back(map.offset);
  }
  const std::optional<int64_t> spacing = even_spacing(offsets);
  std::optional<std::vector<Runs>> dims = by_dimension(all.runs, type.shape);
  if (!spacing || !dims) return std::nullopt;
  dims->insert(dims->begin() + joined.dim, Runs{{std::ssize(offsets), *spacing, *spacing}});
  all.runs = chained(*dims);
  return all;
}

}  // namespace

Graph join_slices(const Graph& graph) {
  const std::vector<bool> inner = find_inner_terms(graph);
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    std::optional<Joined> joined;
    if (const auto* concat = node.as<op::Concat>(); concat && node.recompute == Recompute::Free)
      joined = {node.operands, concat->dim};
    if (is_free_sum(&node) && !inner[node.result()]) joined = tiles_summed_by(graph, node, inner);
    if (!joined) {
      rewriter.keep(node);
    } else if (std::optional<IndexMap> view = as_one_view(graph, *joined)) {
      view->base = rewriter[view->base];
      rewriter.replace(node.result(), build_view(rewriter.at(node), *view, graph.type(node.result()).shape));
    } else {
      for (ValueId& part : joined->parts) part = rewriter[part];
      rewriter.replace(node.result(), rewriter.at(node).concat(joined->parts, joined->dim));
    }
  }
  return without_dead_nodes(rewriter.finish());
}

}  // namespace cutline::contractions
