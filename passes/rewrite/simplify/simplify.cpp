#include "passes/rewrite/simplify/simplify.h"

#include <algorithm>

#include "compiler/ir/rewriter.h"
#include "passes/analysis/phases.h"
#include "passes/rewrite/simplify/constants.h"
#include "passes/rewrite/simplify/node_table.h"

namespace cutline {
namespace {

// Whether every value of `from` is a value of `to`, and converts onward as it would have from `from`.
bool widens(DType from, DType to) {
  if (from == to || from == DType::Bool) return !is_float8(to);
  if (is_float8(from) || is_float(from) != is_float(to)) return false;
  return size_of(from) < size_of(to);
}

// Each rule returns the value that stands for the node. Operands are already simple, so a rule looks one node
// back and the calls nest only a few deep.
class Simplifier {
 public:
  explicit Simplifier(const Graph& old)
      : old_(old), rewriter_(old), graph_(rewriter_.builder().graph()), table_(graph_, old.nodes.size()) {}

  Graph run() {
    const std::vector<Phase> phases = phases_of_nodes(old_);
    for (size_t id = 0; id < old_.nodes.size(); ++id) {
      if (phases[id] == Phase::Dead) continue;
      node_ = &old_.nodes[id];
      phase_ = phases[id];
      visit(*node_);
    }
    return without_dead_nodes(rewriter_.finish());
  }

 private:
  void visit(const Node& node) {
    // A checkpointed region marks all its nodes Prefer, and deserves simplifying as much as any other.
    const bool is_literal = node.kind() == OpKind::Generator && old_.values[node.result()].name.empty();
    const bool is_bound =
        node.recompute != Recompute::Free && node.recompute != Recompute::Prefer && !is_literal;
    if (is_bound || node.is_opaque() || node.results.empty()) {
      rewriter_.keep(node);
    } else if (node.results.size() == 1) {
      rewriter_.replace(node.result(),
                        simplified(node.op, rewriter_.operands_of(node), old_.type(node.result())));
    } else {
      rewriter_.keep(node);
      const std::vector<ValueId>& results = merge_last_node().results;
      for (size_t i = 0; i < results.size(); ++i) rewriter_.replace(node.results[i], results[i]);
    }
  }

  ValueId simplified(const Op& op, std::vector<ValueId> operands, const TensorType& type) {
    if (type.elements() == 0) return add(op::Splat{int64_t{0}}, {}, type);
    const auto cases = Overloaded{
        [&](const op::Constant& constant) {
          const auto splat = as_splat(constant, type);
          return splat ? add(*splat, {}, type) : kNone;
        },
        [&](const op::Elementwise& elementwise) { return simplify_elementwise(elementwise, operands, type); },
        [&](const op::Concat&) {
          std::erase_if(operands, [&](ValueId part) { return graph_.type(part).elements() == 0; });
          return operands.size() == 1 ? copied(operands[0]) : kNone;
        },
        [&](const op::Insert&) {
          if (graph_.type(operands[1]).elements() == 0) return copied(operands[0]);
          return graph_.type(operands[1]) == type ? copied(operands[1]) : kNone;
        },
        [&](const auto&) {
          return info_of(op).kind == OpKind::View ? simplify_view(op, operands[0], type) : kNone;
        },
    };
    const ValueId found = std::visit(cases, op);
    return found != kNone ? found : add(op, std::move(operands), type);
  }

  // Rules return kNone, as this one may, to leave the node as it is.
  ValueId simplify_view(const Op& op, ValueId operand, const TensorType& type) {
    if (const auto* alias = std::get_if<op::Alias>(&op);
        alias && alias->stops_gradient && !old_.differentiate.empty())
      return kNone;
    if (is_identity(op, graph_.type(operand).shape, type.shape)) return may_vanish(operand) ? operand : kNone;
    const Node* inner = transparent_producer(operand);
    if (!inner) return kNone;
    if (inner->as<op::Splat>() || (inner->as<op::Iota>() && std::holds_alternative<op::Reshape>(op)))
      return add(Op(inner->op), {}, type);
    if (inner->op.index() != op.index()) return kNone;
    const std::optional<Op> both = composed(inner->op, op);
    return both ? simplified(*both, inner->operands, type) : kNone;
  }

  static bool is_identity(const Op& view, const Shape& from, const Shape& to) {
    if (from != to) return false;
    if (const auto* permute = std::get_if<op::Permute>(&view)) return std::ranges::is_sorted(permute->order);
    if (const auto* slice = std::get_if<op::Slice>(&view)) return slice->step == 1 || to[slice->dim] == 1;
    if (const auto* restride = std::get_if<op::Restride>(&view)) return is_row_major(to, restride->strides);
    return true;
  }

  // One view that does what two of one kind do.
  static std::optional<Op> composed(const Op& first, const Op& second) {
    if (const auto* permute = std::get_if<op::Permute>(&second)) {
      op::Permute both = *permute;
      for (int& dim : both.order) dim = std::get<op::Permute>(first).order[dim];
      return both;
    }
    if (const auto* slice = std::get_if<op::Slice>(&second)) {
      const auto& outer = std::get<op::Slice>(first);
      if (outer.dim != slice->dim) return {};
      return op::Slice{outer.dim, outer.start + slice->start * outer.step, outer.step * slice->step};
    }
    if (std::holds_alternative<op::Reshape>(second) || std::holds_alternative<op::Broadcast>(second))
      return second;
    return {};
  }

  ValueId simplify_elementwise(const op::Elementwise& elementwise, std::vector<ValueId>& operands,
                               const TensorType& type) {
    if (const std::optional<Op> constant = folded(graph_, elementwise, operands, type))
      return simplified(*constant, {}, type);
    if (const ValueId passed = passed_operand(graph_, elementwise, operands); passed != kNone)
      return simplified(op::Elementwise{Fn::Convert, elementwise.compute}, {passed}, type);

    // Work on repeated elements is done once and repeated after, so that the cut can save the small form.
    for (ValueId& operand : operands) operand = without_repeats(operand);
    const auto is_full = [&](ValueId operand) { return graph_.type(operand).shape == type.shape; };
    if (std::ranges::none_of(operands, is_full)) {
      TensorType small{type.dtype, {}};
      for (const ValueId operand : operands)
        small.shape = broadcast_shapes(small.shape, graph_.type(operand).shape);
      if (small != type) return simplified(op::Broadcast{}, {simplified(elementwise, operands, small)}, type);
    }
    return elementwise.fn == Fn::Convert ? simplify_convert(elementwise, operands[0], type) : kNone;
  }

  ValueId without_repeats(ValueId value) {
    const Node* producer = transparent_producer(value);
    if (!producer) return value;
    if (producer->as<op::Broadcast>()) return producer->operands[0];
    if (!producer->as<op::Splat>() || graph_.type(value).rank() == 0) return value;
    return add(Op(producer->op), {}, {graph_.type(value).dtype, {}});
  }

  ValueId simplify_convert(const op::Elementwise& convert, ValueId operand, const TensorType& type) {
    if (graph_.type(operand) == type && widens(type.dtype, convert.compute) && may_vanish(operand))
      return operand;
    const Node* inner = transparent_producer(operand);
    const auto* first = inner ? inner->as<op::Elementwise>() : nullptr;
    if (!first || first->fn != Fn::Convert || inner->recompute != node_->recompute) return kNone;
    const DType source = graph_.type(inner->operands[0]).dtype, middle = graph_.type(operand).dtype;
    // A copy that is still there is one that could not vanish.
    const bool lossless = source != middle && widens(source, first->compute) && widens(source, middle);
    return lossless ? simplified(convert, inner->operands, type) : kNone;
  }

  ValueId copied(ValueId value) {
    const TensorType type = graph_.type(value);
    return simplified(op::Elementwise{Fn::Convert, arithmetic_type(type.dtype)}, {value}, type);
  }

  // The value's producer, if its mark lets the current node read past it.
  const Node* transparent_producer(ValueId value) const {
    const Node* producer = graph_.producer(value);
    return producer && (producer->recompute == Recompute::Free || producer->recompute == node_->recompute)
               ? producer
               : nullptr;
  }

  // Whether the current node, which only passes `value` on, can go. A copy that may be saved must not turn
  // into a value that must not be, nor the reverse.
  bool may_vanish(ValueId value) const {
    const Node* producer = graph_.producer(value);
    if (node_->kind() == OpKind::View && node_->recompute == Recompute::Free) return true;
    if (!producer || producer->kind() == OpKind::Generator) return true;
    if (producer->recompute == node_->recompute) return true;
    return node_->recompute == Recompute::Free &&
           (producer->recompute == Recompute::Never || producer->recompute == Recompute::Avoid);
  }

  ValueId add(const Op& op, std::vector<ValueId> operands, const TensorType& type) {
    Builder& builder = rewriter_.builder();
    builder.set_origin(node_->origin,
                       info_of(op).kind == OpKind::Generator ? Recompute::Free : node_->recompute);
    builder.add_one(op, std::move(operands), type);
    return merge_last_node().result();
  }

  // Drops the last node if an earlier one computes the same, and returns the one that stays.
  const Node& merge_last_node() {
    const auto last = static_cast<NodeId>(graph_.nodes.size() - 1);
    const bool has_storage = graph_.nodes[last].kind() > OpKind::View;
    const NodeId first = table_.find_or_add(last, has_storage ? phase_ : Phase::Forward);
    if (first != last) {
      graph_.values.resize(graph_.nodes[last].result());
      graph_.nodes.pop_back();
    }
    return graph_.nodes[first];
  }

  const Graph& old_;
  Rewriter rewriter_;
  Graph& graph_;
  NodeTable table_;
  // The old node that is being simplified.
  const Node* node_ = nullptr;
  Phase phase_ = Phase::Forward;
};

}  // namespace

Graph simplify(const Graph& graph) { return Simplifier(graph).run(); }

}  // namespace cutline
