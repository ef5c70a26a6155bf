#include "passes/rewrite/copies/volatile_tensors.h"

#include <algorithm>

#include "compiler/ir/rewriter.h"

namespace cutline {
namespace {

class InputCopier {
 public:
  InputCopier(const Graph& graph, std::span<const std::string> inputs)
      : old_(graph),
        rewriter_(graph),
        storage_(storage_of_values(graph)),
        from_tangent_(depends_on_tangent(graph)),
        is_volatile_(graph.values.size()),
        copies_(graph.values.size(), kNone) {
    for (const GraphInput& input : graph.inputs)
      is_volatile_[input.value] = std::ranges::count(inputs, graph.values[input.value].name) > 0;
  }

  Graph run() {
    for (const Node& node : old_.nodes) {
      std::vector<ValueId> operands = rewriter_.operands_of(node);
      bool reads_input = false;
      for (size_t i = 0; i < operands.size() && node.kind() != OpKind::View; ++i) {
        if (!is_volatile_[storage_[node.operands[i]]]) continue;
        if (would_store_copy(node, i))
          reads_input = true;
        else
          operands[i] = copy_of(node.operands[i], node.origin);
      }
      rewriter_.keep(node, std::move(operands));
      Recompute& mark = rewriter_.builder().graph().nodes.back().recompute;
      if (reads_input && mark == Recompute::Free) mark = Recompute::Avoid;
    }
    return rewriter_.finish();
  }

 private:
  // Such a node reads the input itself, and is not run again.
  bool would_store_copy(const Node& node, size_t operand) const {
    const bool is_late =
        std::ranges::any_of(node.operands, [&](ValueId value) { return from_tangent_[value]; });
    return !is_late && (node.kind() == OpKind::Call || (node.as<op::Gather>() && operand == 0));
  }

  // Of a slice, only the slice is copied.
  ValueId copy_of(ValueId value, OriginId origin) {
    if (copies_[value] != kNone) return copies_[value];
    const Node* view = old_.producer(value);
    Builder& builder = rewriter_.builder();
    if (!view || view->as<op::Slice>()) {
      builder.set_origin(origin, Recompute::Avoid);
      return copies_[value] = builder.copy(rewriter_[value]);
    }
    const ValueId operand = copy_of(view->operands[0], origin);
    return copies_[value] = rewriter_.at(*view).add_one(view->op, {operand}, old_.type(value));
  }

  const Graph& old_;
  Rewriter rewriter_;
  std::vector<ValueId> storage_;
  std::vector<bool> from_tangent_, is_volatile_;
  std::vector<ValueId> copies_;
};

}  // namespace

Graph read_through_copies(const Graph& graph, std::span<const std::string> inputs) {
  return without_dead_nodes(InputCopier(graph, inputs).run());
}

void copy_outputs(Graph& graph, std::span<const std::string> outputs) {
  Builder builder(graph);
  for (NamedValue& output : graph.outputs) {
    if (std::ranges::count(outputs, output.name) == 0) continue;
    builder.set_origin(graph.producer(output.value) ? graph.producer(output.value)->origin : kNone);
    output.value = builder.copy(output.value);
  }
}

}  // namespace cutline
