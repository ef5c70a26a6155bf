#include "passes/analysis/linearity.h"

namespace cutline {
namespace {

bool is_zero(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  const auto passes_on = [](const Node& each) {
    const auto* elementwise = each.as<op::Elementwise>();
    return each.kind() == OpKind::View || (elementwise && elementwise->fn == Fn::Convert);
  };
  while (node && passes_on(*node)) node = graph.producer(node->operands[0]);
  const auto* splat = node ? node->as<op::Splat>() : nullptr;
  return splat && std::visit([](auto number) { return number == 0; }, splat->value);
}

class Linearity {
 public:
  Linearity(const Graph& graph, const std::vector<bool>& from_tangent, const Node& node)
      : graph_(graph), from_tangent_(from_tangent), node_(node) {}

  bool holds() const {
    if (node_.results.size() != 1 || !is_float(graph_.type(node_.result()).dtype)) return false;
    return std::visit(*this, node_.op);
  }

  bool operator()(const op::Elementwise& elementwise) const {
    if (!is_float(elementwise.compute)) return false;
    switch (elementwise.fn) {
      case Fn::Convert:
      case Fn::Neg:
      case Fn::Add:
      case Fn::Sub:
        return all_scale(0);
      case Fn::Mul:
      case Fn::Fma:
        return is_product();
      case Fn::Div:
        return !varies(1);
      case Fn::Select:
        return !varies(0) && all_scale(1);
      default:
        return false;
    }
  }
  bool operator()(const op::LibraryCall&) const { return node_.is_matmul() && is_product(); }
  bool operator()(const op::Reduce& reduce) const { return reduce.combine == Combine::Sum; }
  bool operator()(const op::Scan& scan) const { return scan.combine == Combine::Sum; }
  // An index that depended on a tangent would have come from a node that is not linear.
  bool operator()(const op::Gather&) const { return varies(0); }
  bool operator()(const op::Scatter& scatter) const {
    return (scatter.combine == Combine::Sum || scatter.combine == Combine::Replace) && scales(0) && scales(1);
  }
  template <typename Other>
  bool operator()(const Other&) const {
    return node_.has(MovesElements) && all_scale(0);
  }

 private:
  bool varies(size_t operand) const { return from_tangent_[node_.operands[operand]]; }
  bool scales(size_t operand) const { return varies(operand) || is_zero(graph_, node_.operands[operand]); }
  bool all_scale(size_t first) const {
    while (first < node_.operands.size() && scales(first)) ++first;
    return first == node_.operands.size();
  }
  // a * b, and perhaps + c.
  bool is_product() const { return varies(0) != varies(1) && all_scale(2); }

  const Graph& graph_;
  const std::vector<bool>& from_tangent_;
  const Node& node_;
};

}  // namespace

bool is_linear_in_tangents(const Graph& graph, const std::vector<bool>& from_tangent, const Node& node) {
  return Linearity(graph, from_tangent, node).holds();
}

}  // namespace cutline
