#include "passes/rewrite/chunk/stand_in.h"

#include <algorithm>
#include <numeric>

namespace cutline::chunk {
namespace {

// Leaves a factor of 1,000 below f16's largest number, and keeps a probability of one in a million normal.
constexpr double kLargestEntering = 64;
constexpr double kLargestHalf = 32768;
// The first is f16's least normal number. The second is enough for a factor that f16 itself rounds to zero.
constexpr double kLeastPower = -14, kMostPower = 30;

class StandInWriter {
 public:
  StandInWriter(const Graph& graph, const Region::Joint& joint, Builder& builder)
      : graph_(graph), loop_(joint.loop), gradient_(joint.gradient), b_(builder) {
    for (const auto& [id, split] : loop_.nodes)
      read_by_loop_.insert(graph_.nodes[id].operands.begin(), graph_.nodes[id].operands.end());
  }

  StandIn write() {
    const TensorType& type = graph_.type(gradient_.root);
    StandIn stand_in{.values = path_from(b_.splat(1.0, type))};
    if (std::ranges::none_of(gradient_.nodes, [&](NodeId id) { return is_half(graph_.nodes[id].result()); }))
      return stand_in;
    stand_in.values = path_from(b_.reshape(b_.convert(safe_power(stand_in.values), type.dtype), type.shape));
    for (const ValueId value : loop_.exports) {
      const Node& node = *graph_.producer(value);
      if (is_half(value) && gradient_.nodes.contains(graph_.values[value].producer) && node.is_matmul() &&
          node.operands.size() == 2 && !read_by_loop_.contains(value))
        stand_in.widened.insert(value);
    }
    return stand_in;
  }

 private:
  bool is_half(ValueId value) const { return graph_.type(value).dtype == DType::F16; }

  // Copies the nodes that lead from the root to the loop, with `number` for the root.
  std::map<ValueId, ValueId> path_from(ValueId number) {
    std::map<ValueId, ValueId> values{{gradient_.root, number}};
    for (const NodeId id : gradient_.nodes) {
      if (loop_.nodes.contains(id) && !loop_.repeated.contains(id)) continue;
      Node node = graph_.nodes[id];
      for (ValueId& operand : node.operands) {
        if (values.contains(operand)) operand = values[operand];
      }
      values[node.result()] = b_.add_one(node.op, node.operands, graph_.type(node.result()));
    }
    return values;
  }

  ValueId largest_in(ValueId value) {
    std::vector<int> dims(b_.rank(value));
    std::iota(dims.begin(), dims.end(), 0);
    const ValueId sizes = b_.map(Fn::Abs, {value}, DType::F32);
    return b_.reshape(b_.type(value).elements() == 1 ? sizes : b_.reduce(Combine::Max, sizes, dims), {});
  }

  // `trial` is the path for a root of 1.
  ValueId safe_power(const std::map<ValueId, ValueId>& trial) {
    const auto f32 = [&](Fn fn, std::vector<ValueId> operands) {
      return b_.map(fn, std::move(operands), DType::F32);
    };
    ValueId power = b_.real(kMostPower);
    for (const auto& [old, value] : trial) {
      if (loop_.nodes.contains(graph_.values[old].producer) ||
          (!read_by_loop_.contains(old) && !is_half(old)))
        continue;
      const double limit = read_by_loop_.contains(old) ? kLargestEntering : kLargestHalf;
      const ValueId room =
          f32(Fn::Floor, {f32(Fn::Log2, {f32(Fn::Div, {b_.real(limit), largest_in(value)})})});
      // A NaN sets no limit.
      power = f32(Fn::Select, {f32(Fn::Lt, {room, power}), room, power});
    }
    return f32(Fn::Exp2, {f32(Fn::Max, {power, b_.real(kLeastPower)})});
  }

  const Graph& graph_;
  const RowLoop& loop_;
  const ScalarGradient& gradient_;
  Builder& b_;
  std::set<ValueId> read_by_loop_;
};

}  // namespace

StandIn write_stand_in(const Graph& graph, const Region::Joint& joint, Builder& builder) {
  return StandInWriter(graph, joint, builder).write();
}

ValueId scale_gradient(ValueId unscaled, DType dtype, ValueId root, const StandIn& stand_in, Builder& b) {
  const ValueId factor =
      b.reshape(b.map(Fn::Div, {root, stand_in.values.at(root)}, arithmetic_type(dtype)), {});
  // A row that a mask left out has no gradient, even under an upstream one that is not finite.
  const ValueId is_zero = b.map(Fn::Eq, {unscaled, b.real(0)}, b.dtype(unscaled));
  return b.map(Fn::Select, {is_zero, unscaled, b.map(Fn::Mul, {unscaled, factor}, dtype)}, dtype);
}

}  // namespace cutline::chunk
