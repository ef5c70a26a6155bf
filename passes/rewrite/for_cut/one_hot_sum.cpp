#include "passes/rewrite/for_cut/one_hot_sum.h"

#include <algorithm>

namespace cutline {
namespace {

// Bounds the search, the recursion and the work that is duplicated. Losses use fewer than ten.
constexpr int kMostVisits = 32;

class OneHotRow {
 public:
  // The row's dimension is counted from the right, where broadcasting aligns: 1 is the last.
  OneHotRow(const Graph& old, int from_right, int64_t length)
      : old_(old), from_right_(from_right), length_(length) {}

  // Whether `value` varies along the row through one comparison of position and index, and nothing else.
  bool matches(ValueId value) { return follows(value) && mask_ != kNone; }

  ValueId sum(Rewriter& rewriter, ValueId value, DType dtype) const {
    Builder& b = rewriter.builder();
    const DType arithmetic = arithmetic_type(dtype);
    const ValueId others = evaluate(rewriter, value, false);
    const ValueId special = evaluate(rewriter, value, true);
    return b.map(Fn::Add, {special, b.map(Fn::Mul, {others, b.integer(length_ - 1)}, arithmetic)}, dtype);
  }

 private:
  bool is_narrow(ValueId value) const {
    const Shape& shape = old_.type(value).shape;
    return std::ssize(shape) < from_right_ || shape.end()[-from_right_] == 1;
  }

  Shape narrowed(ValueId value) const {
    Shape shape = old_.type(value).shape;
    shape.end()[-from_right_] = 1;
    return shape;
  }

  // The index that the node compares each position of the row with, or kNone.
  ValueId compared_index(const Node& node) const {
    const auto* compare = node.as<op::Elementwise>();
    if (!compare || (compare->fn != Fn::Eq && compare->fn != Fn::Ne) || compare->compute != DType::I64)
      return kNone;
    for (const int side : {0, 1}) {
      const ValueId position = node.operands[side], index = node.operands[1 - side];
      if (old_.produced_by<op::Iota>(position) && !is_narrow(position) &&
          old_.type(position).elements() == length_ && is_narrow(index))
        return index;
    }
    return kNone;
  }

  bool follows(ValueId value) {
    if (is_narrow(value) || value == mask_) return true;
    const Node* node = old_.producer(value);
    if (!node || ++visits_ > kMostVisits) return false;
    if (const ValueId index = compared_index(*node); index != kNone) {
      if (mask_ != kNone) return false;
      mask_ = value;
      index_ = index;
      return true;
    }
    if (node->as<op::Reshape>()) {
      const Shape &from = old_.type(node->operands[0]).shape, &to = old_.type(value).shape;
      return std::ssize(from) >= from_right_ &&
             std::equal(to.end() - from_right_, to.end(), from.end() - from_right_) &&
             follows(node->operands[0]);
    }
    const bool pointwise = node->as<op::Elementwise>() || node->as<op::Broadcast>() ||
                           node->as<op::Alias>() || node->as<op::Splat>();
    return pointwise &&
           std::ranges::all_of(node->operands, [&](ValueId operand) { return follows(operand); });
  }

  ValueId evaluate_mask(Rewriter& rewriter, const op::Elementwise& compare, const TensorType& type,
                        bool at_index) const {
    Builder& b = rewriter.builder();
    const auto* check = old_.produced_by<op::CheckIndex>(index_);
    if (!at_index || (check && check->size <= length_))
      return b.splat(int64_t{at_index == (compare.fn == Fn::Eq)}, type);
    // The index may miss the row. Then the nearest position stands in for it, and is like any other.
    const ValueId index = b.broadcast(rewriter[index_], type.shape);
    const ValueId not_below = b.map(Fn::Max, {index, b.integer(0)}, DType::I64);
    return b.add_one(compare, {b.map(Fn::Min, {not_below, b.integer(length_ - 1)}, DType::I64), index}, type);
  }

  // One element of each row of `value`: that at the index, or any other.
  ValueId evaluate(Rewriter& rewriter, ValueId value, bool at_index) const {
    if (is_narrow(value)) return rewriter[value];
    const Node& node = *old_.producer(value);
    const TensorType type{old_.type(value).dtype, narrowed(value)};
    Builder& b = rewriter.builder();
    if (value == mask_) return evaluate_mask(rewriter, *node.as<op::Elementwise>(), type, at_index);
    std::vector<ValueId> operands;
    operands.reserve(node.operands.size());
    for (const ValueId operand : node.operands) operands.push_back(evaluate(rewriter, operand, at_index));
    return b.add_one(node.op, std::move(operands), type);
  }

  const Graph& old_;
  int from_right_;
  int64_t length_;
  int visits_ = 0;
  ValueId mask_ = kNone, index_ = kNone;
};

}  // namespace

bool rewrite_one_hot_sum(const Graph& old, const Node& node, Rewriter& rewriter) {
  const auto* reduce = node.as<op::Reduce>();
  if (!reduce || reduce->combine != Combine::Sum || reduce->dims.size() != 1) return false;
  const TensorType& operand = old.type(node.operands[0]);
  const DType dtype = old.type(node.result()).dtype;
  // With one element there is no other, and 0 * f(false) could be NaN.
  const int64_t length = operand.shape[reduce->dims[0]];
  if (length < 2 || dtype == DType::Bool) return false;

  OneHotRow row(old, operand.rank() - reduce->dims[0], length);
  if (!row.matches(node.operands[0])) return false;
  rewriter.at(node);
  rewriter.replace(node.result(), row.sum(rewriter, node.operands[0], dtype));
  return true;
}

}  // namespace cutline
