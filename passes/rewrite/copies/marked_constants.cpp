#include "passes/rewrite/copies/marked_constants.h"

#include <algorithm>

#include "compiler/ir/rewriter.h"

namespace cutline {
namespace {

// For each value, whether it is the result of a call that makes a constant, and it or a view of it is marked.
std::vector<bool> marked_constants(const Graph& graph) {
  std::vector<bool> generated(graph.values.size()), marked(graph.values.size());
  std::vector<ValueId> first_named(graph.values.size(), kNone);
  for (const Node& node : graph.nodes) {
    const bool views_one = node.kind() == OpKind::View && generated[node.operands[0]];
    if (node.kind() != OpKind::Generator && !views_one) continue;
    const ValueId value = node.result();
    const bool named = !graph.values[value].name.empty();
    generated[value] = true;
    if (views_one) first_named[value] = first_named[node.operands[0]];
    if (named && first_named[value] == kNone) first_named[value] = value;
    if (named && node.recompute == Recompute::Never) marked[first_named[value]] = true;
  }
  return marked;
}

}  // namespace

bool has_marked_constants(const Graph& graph) {
  const std::vector<bool> marked = marked_constants(graph);
  return std::find(marked.begin(), marked.end(), true) != marked.end();
}

Graph store_marked_constants(const Graph& graph) {
  const std::vector<bool> marked = marked_constants(graph);
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    if (node.results.empty() || !marked[node.result()]) {
      rewriter.keep(node);
      continue;
    }
    Builder& builder = rewriter.at(node);
    const ValueId constant = builder.add_one(node.op, rewriter.operands_of(node), graph.type(node.result()));
    rewriter.replace(node.result(), builder.copy(constant));
  }
  return rewriter.finish();
}

}  // namespace cutline
