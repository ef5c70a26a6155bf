#include "passes/rewrite/autodiff/rules.h"

#include <numeric>

#include "compiler/ir/patterns.h"
#include "compiler/ir/permutation.h"
#include "passes/rewrite/autodiff/scalar_rules.h"
#include "runtime/error.h"

namespace cutline::autodiff {
namespace {

// Gives the gradient of one operand of one node.
class Rules {
 public:
  Rules(Builder& b, const Graph& graph, const Node& node, std::span<const ValueId> gradients, size_t operand)
      : b_(b),
        graph_(graph),
        node_(node),
        gradients_(gradients),
        operand_(operand),
        g_(gradients[0]),
        x_(node.operands[operand]),
        type_(graph.type(x_)),
        wide_(arithmetic_type(graph.type(node.result()).dtype)) {}

  ValueId operator()(const op::Alias&) const { return g_; }
  ValueId operator()(const op::Reshape&) const { return b_.reshape(g_, type_.shape); }
  ValueId operator()(const op::Broadcast&) const { return summed_to_shape(g_); }

  ValueId operator()(const op::Permute& permute) const { return b_.permute(g_, inverse_of(permute.order)); }

  ValueId operator()(const op::Slice& slice) const {
    const int64_t size = b_.shape(g_)[slice.dim];
    if (slice.step > 0) return b_.insert(zeros(type_), g_, slice.dim, slice.start, slice.step);
    return b_.insert(zeros(type_), flipped(g_, slice.dim), slice.dim, slice.start + (size - 1) * slice.step,
                     -slice.step);
  }

  ValueId operator()(const op::Rotate& rotate) const {
    return b_.add_one(op::Rotate{rotate.dim, type_.shape[rotate.dim] - rotate.shift}, {g_}, b_.type(g_));
  }

  // Elements may be seen more than once, so their gradients are summed.
  ValueId operator()(const op::Restride& restride) const {
    const Shape shape = b_.shape(g_);
    if (element_count(shape) == 0) return zeros(type_);
    const int rank = static_cast<int>(shape.size());
    ValueId position = b_.splat(restride.offset, {DType::I64, Shape(rank, 1)});
    for (int dim = 0; dim < rank; ++dim) {
      const ValueId along = b_.map(
          Fn::Mul, {b_.iota_along(dim, shape[dim], rank), b_.integer(restride.strides[dim])}, DType::I64);
      position = b_.map(Fn::Add, {position, along}, DType::I64);
    }
    const Shape flat{element_count(shape)};
    const ValueId index = b_.reshape(position, flat);
    return b_.reshape(scattered_sum({type_.elements()}, b_.reshape(g_, flat), {op::kIndexed}, {&index, 1}),
                      type_.shape);
  }

  ValueId operator()(const op::Elementwise& elementwise) const {
    const Term g{&b_, g_, elementwise.compute};
    return summed_to_shape(
        scalar_gradient(elementwise.fn, operand_, node_.operands, g.with(node_.result()), g).id);
  }

  ValueId operator()(const op::Concat& concat) const {
    int64_t start = 0;
    for (size_t i = 0; i < operand_; ++i) start += graph_.type(node_.operands[i]).shape[concat.dim];
    return b_.slice(g_, concat.dim, start, type_.shape[concat.dim]);
  }

  ValueId operator()(const op::Insert& insert) const {
    const TensorType& part = graph_.type(node_.operands[1]);
    if (operand_ == 0) return b_.insert(g_, zeros(part), insert.dim, insert.start, insert.step);
    return b_.slice(g_, insert.dim, insert.start, part.shape[insert.dim], insert.step);
  }

  ValueId operator()(const op::Gather& gather) const {
    return scattered_sum(type_.shape, g_, gather.from, std::span(node_.operands).subspan(1));
  }

  ValueId operator()(const op::Scatter& scatter) const {
    const auto indices = std::span(node_.operands).subspan(2);
    const Term base = term(node_.operands[0]), updates = term(node_.operands[1]), x = term(x_), g = term(g_);
    const TensorType updates_type = b_.type(updates.id);
    const auto at_updates = [&](const Term& t) {
      return term(b_.gather(t.id, scatter.from, indices, updates_type.shape));
    };
    const auto at_operand = [&](const Term& t) { return operand_ == 0 ? t : at_updates(t); };
    const auto combined = [&](Combine combine, const Term& into, const Term& from) {
      return term(
          b_.scatter(combine, b_.convert(into.id, wide_), b_.convert(from.id, wide_), scatter.from, indices));
    };
    if (scatter.combine == Combine::Sum || (scatter.combine == Combine::Replace && operand_ == 1))
      return at_operand(g).id;
    if (scatter.combine == Combine::Replace)
      return scatter_or_select(b_, Combine::Replace, g_, zeros(updates_type), scatter.from, indices);
    if (scatter.combine == Combine::Product) {
      const Term zero_count = combined(Combine::Sum, equals(base, 0.0), equals(updates, 0.0));
      const Term product = combined(Combine::Product, one_for_zero(base), one_for_zero(updates));
      return (at_operand(g) * product_of_others(x, at_operand(product), at_operand(zero_count))).id;
    }
    const Term extreme = term(node_.result());
    const Term ties = combined(Combine::Sum, equals(base, extreme), equals(updates, at_updates(extreme)));
    return (at_operand(g / ties) * equals(x, at_operand(extreme))).id;
  }

  ValueId operator()(const op::Reduce& reduce) const {
    if (reduce.combine == Combine::Sum) return b_.broadcast(g_, type_.shape);
    const Term x = term(x_), z = term(node_.result());
    const auto folded = [&](Combine combine, const Term& t) {
      return term(b_.reduce(combine, t.id, reduce.dims, wide_));
    };
    if (reduce.combine == Combine::Product) {
      return (term(g_) * product_of_others(x, folded(Combine::Product, one_for_zero(x)),
                                           folded(Combine::Sum, equals(x, 0.0))))
          .id;
    }
    const Term is_extreme = is_result();
    const auto shared_by_ties = [&](const Term& g) {
      return g / folded(Combine::Sum, is_extreme) * is_extreme;
    };
    if (reduce.combine != Combine::MaxSumExp || gradients_[1] == kNone) return shared_by_ties(term(g_)).id;

    const Term g_sum = term(gradients_[1]), through_shift = g_sum * term(node_.results[1]);
    return (g_sum * (x - z).apply(Fn::Exp) +
            shared_by_ties(g_ == kNone ? -through_shift : term(g_) - through_shift))
        .id;
  }

  ValueId operator()(const op::Scan& scan) const {
    const auto running = [&](Combine combine, const Term& t) {
      return term(b_.scan(combine, t.id, scan.dim, wide_));
    };
    const auto sum_of_later = [&](const Term& t) {
      return term(flipped(running(Combine::Sum, term(flipped(t.id, scan.dim))).id, scan.dim));
    };
    const Term x = term(x_), g = term(g_);
    if (scan.combine == Combine::Sum) return sum_of_later(g).id;
    if (scan.combine == Combine::Product) {
      // Before the first zero, divide x out of the products. At it, take them without it.
      // After it, nothing moves.
      const Term zeros_so_far = running(Combine::Sum, equals(x, 0.0));
      const Term is_first_zero = equals(zeros_so_far * equals(x, 0.0), 1.0);
      const Term before = sum_of_later(g * term(node_.result())) / x;
      const Term at = sum_of_later(g * running(Combine::Product, where(is_first_zero, 1.0, x)));
      return where(equals(zeros_so_far, 0.0), before, where(is_first_zero, at, 0.0)).id;
    }
    // Each gradient goes to the latest element that set or equalled the extreme. A NaN does both.
    const int rank = type_.rank();
    const ValueId leads = b_.map(Fn::Or, {is_result().id, x.apply(Fn::Ne, x).id}, DType::Bool);
    const ValueId position = b_.map(
        Fn::Select, {leads, b_.iota_along(scan.dim, type_.shape[scan.dim], rank), b_.integer(0)}, DType::I64);
    const ValueId leader = b_.scan(Combine::Max, position, scan.dim);
    std::vector<int> from(rank);
    std::iota(from.begin(), from.end(), 0);
    from[scan.dim] = op::kIndexed;
    return scattered_sum(type_.shape, g_, from, {&leader, 1});
  }

  ValueId operator()(const op::LibraryCall&) const {
    if (!node_.is_matmul()) refuse();
    if (operand_ == 2) return summed_to_shape(g_);
    const ValueId g = b_.convert(g_, type_.dtype), other = b_.transpose(node_.operands[1 - operand_]);
    const ValueId lhs = operand_ == 0 ? g : other, rhs = operand_ == 0 ? other : g;
    // A transposed weight's gradient is made transposed too, so that it reaches the weight without a copy.
    const auto* permute = graph_.produced_by<op::Permute>(x_);
    if (!permute || permute->order.back() == type_.rank() - 1) return b_.matmul(lhs, rhs);
    const ValueId first = b_.transpose(rhs);
    return b_.transpose(b_.matmul(first, b_.transpose(lhs)));
  }

  template <typename Other>
  ValueId operator()(const Other&) const {
    refuse();
  }

 private:
  [[noreturn]] void refuse() const {
    throw UserError(
        "node '{}' lies between a differentiated input and an output, but the derivative of its op '{}' is "
        "not known",
        graph_.origin_name(node_),
        node_.origin == kNone ? name_of(node_.op) : graph_.origins[node_.origin].op);
  }

  Term term(ValueId value) const { return {&b_, value, wide_}; }
  ValueId zeros(const TensorType& type) const { return b_.splat(0.0, type); }

  ValueId flipped(ValueId value, int dim) const {
    const int64_t size = b_.shape(value)[dim];
    return b_.slice(value, dim, size - 1, size, -1);
  }

  // Where the operand, rounded as the result was, equals it.
  Term is_result() const {
    return equals(term(b_.convert(x_, b_.dtype(node_.result()))), term(node_.result()));
  }

  static Term one_for_zero(const Term& x) { return where(equals(x, 0.0), 1.0, x); }

  // The product of all factors but x, from that of the factors which are not zero and the count of those
  // which are.
  static Term product_of_others(const Term& x, const Term& product, const Term& zero_count) {
    return where(equals(zero_count, equals(x, 0.0)), product / one_for_zero(x), 0.0);
  }

  // Undoes a broadcast of the operand.
  ValueId summed_to_shape(ValueId value) const {
    const Shape from = b_.shape(value);
    const int added = static_cast<int>(from.size()) - type_.rank();
    std::vector<int> dims;
    for (int dim = 0; dim < std::ssize(from); ++dim) {
      if (from[dim] != (dim < added ? 1 : type_.shape[dim - added])) dims.push_back(dim);
    }
    if (!dims.empty()) value = b_.reduce(Combine::Sum, value, dims, arithmetic_type(b_.dtype(value)));
    return b_.reshape(value, type_.shape);
  }

  ValueId scattered_sum(const Shape& shape, ValueId updates, const std::vector<int>& from,
                        std::span<const ValueId> indices) const {
    return scatter_or_select(b_, Combine::Sum, zeros({b_.dtype(updates), shape}), updates, from, indices);
  }

  Builder& b_;
  const Graph& graph_;
  const Node& node_;
  std::span<const ValueId> gradients_;
  size_t operand_;
  ValueId g_, x_;
  const TensorType& type_;
  DType wide_;
};

std::vector<ValueId> attention_gradients(Builder& b, const Node& node, ValueId gradient,
                                         const std::vector<bool>& wanted) {
  std::vector<ValueId> operands = node.operands;
  std::vector<TensorType> types;
  for (size_t i = 0; i < operands.size(); ++i) {
    // The mask's gradient is as large as all the scores.
    if (i < 3 || wanted[i]) types.push_back(b.type(operands[i]));
  }
  operands.insert(operands.begin() + 3, node.results.begin(), node.results.end());
  operands.insert(operands.begin(), gradient);
  std::vector<ValueId> results =
      b.add(op::AttentionBackward{node.as<op::Attention>()->options}, operands, types);
  results.resize(wanted.size(), kNone);
  for (size_t i = 0; i < results.size(); ++i) results[i] = wanted[i] ? results[i] : kNone;
  return results;
}

}  // namespace

bool passes_gradient(const Graph& graph, const Node& node, size_t operand) {
  if (!is_float(graph.type(node.operands[operand]).dtype)) return false;
  if (const auto* alias = node.as<op::Alias>()) return !alias->stops_gradient;
  const auto* elementwise = node.as<op::Elementwise>();
  return !elementwise || (is_float(elementwise->compute) && has_slope(elementwise->fn, operand));
}

bool is_differentiable(const Graph& graph, const Node& node, size_t result) {
  // As in PyTorch, attention's log-sum-exp is there for its backward alone.
  return is_float(graph.type(node.results[result]).dtype) && !(node.as<op::Attention>() && result == 1);
}

std::vector<ValueId> operand_gradients(Builder& b, const Graph& graph, const Node& node,
                                       std::span<const ValueId> gradients, const std::vector<bool>& wanted) {
  if (node.as<op::Attention>()) return attention_gradients(b, node, gradients[0], wanted);
  std::vector<ValueId> results(wanted.size(), kNone);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) results[i] = std::visit(Rules(b, graph, node, gradients, i), node.op);
  }
  return results;
}

}  // namespace cutline::autodiff
