#include "passes/rewrite/chunk/rare_tangents.h"

#include <algorithm>
#include <map>

#include "compiler/ir/rewriter.h"
#include "passes/analysis/linearity.h"

namespace cutline {
namespace {

class Separator {
 public:
  Separator(const Graph& graph, ValueId tangent)
      : old_(graph), from_tangent_(depends_on_tangent(graph)), rewriter_(graph) {
    parts_[tangent] = {.rare = rewriter_[tangent]};
  }

  Graph run() {
    for (const Node& node : old_.nodes) {
      const bool is_reached =
          std::ranges::any_of(node.operands, [&](ValueId one) { return parts_.contains(one); });
      if (is_reached && is_linear_in_tangents(old_, from_tangent_, node)) {
        split(node);
      } else {
        rewriter_.keep(node);
      }
    }
    return without_dead_nodes(rewriter_.finish());
  }

 private:
  // Values of the new graph whose sum is an old one. kNone stands for zeros.
  struct Parts {
    ValueId rare = kNone, usual = kNone;
  };

  void split(const Node& node) {
    const Parts parts{part_of(node, &Parts::rare), part_of(node, &Parts::usual)};
    Builder& b = rewriter_.at(node);
    rewriter_.replace(node.result(),
                      parts.usual == kNone ? parts.rare : b.map(Fn::Add, {parts.usual, parts.rare}));
    if (!node.is_matmul() && !node.as<op::Reduce>()) parts_[node.result()] = parts;
  }

  ValueId part_of(const Node& node, ValueId Parts::* which) {
    Builder& b = rewriter_.at(node);
    std::vector<ValueId> operands, terms;
    for (const ValueId old : node.operands) {
      const auto known = parts_.find(old);
      const Parts parts = known == parts_.end() ? Parts{.usual = rewriter_[old]} : known->second;
      const ValueId part = from_tangent_[old] ? parts.*which : rewriter_[old];
      if (from_tangent_[old] && part != kNone) terms.push_back(part);
      operands.push_back(part == kNone ? b.splat(0.0, old_.type(old)) : part);
    }
    if (terms.empty()) return kNone;
    const TensorType& type = old_.type(node.result());
    const auto* elementwise = node.as<op::Elementwise>();
    if (elementwise && elementwise->fn == Fn::Add && terms.size() == 1)
      return b.convert(b.broadcast(terms[0], type.shape), type.dtype);
    return b.add_one(node.op, std::move(operands), type);
  }

  const Graph& old_;
  std::vector<bool> from_tangent_;
  Rewriter rewriter_;
  std::map<ValueId, Parts> parts_;
};

}  // namespace

Graph separate_tangent(const Graph& graph, std::string_view tangent) {
  const auto input = std::ranges::find_if(
      graph.inputs, [&](const GraphInput& each) { return graph.values[each.value].name == tangent; });
  return input == graph.inputs.end() ? graph : Separator(graph, input->value).run();
}

}  // namespace cutline
