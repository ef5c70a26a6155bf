#include "passes/rewrite/layouts/follow_layouts.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/permutation.h"
#include "compiler/ir/rewriter.h"
#include "passes/analysis/layout.h"

namespace cutline {
namespace {

// Dimensions, from the outermost in memory.
using Order = std::vector<int>;

// Those of size 1 keep their places. Nothing if elements repeat.
std::optional<Order> order_in_memory(const Shape& shape, const Strides& strides) {
  Order order(shape.size()), moving;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::copy_if(order, std::back_inserter(moving), [&](int dim) { return shape[dim] != 1; });
  if (element_count(shape) == 0 || std::ranges::any_of(moving, [&](int dim) { return strides[dim] == 0; }))
    return std::nullopt;
  std::ranges::stable_sort(moving, std::greater(), [&](int dim) { return strides[dim]; });
  auto next = moving.begin();
  for (int& dim : order) dim = shape[dim] == 1 ? dim : *next++;
  return order;
}

std::vector<int64_t> in_order(const std::vector<int64_t>& numbers, const Order& order) {
  std::vector<int64_t> ordered(order.size());
  std::ranges::transform(order, ordered.begin(), [&](int dim) { return numbers[dim]; });
  return ordered;
}

// Matrices and attention's heads are left alone: matmuls take either order, and heads keep whole rows.
bool is_turned_image(const Shape& shape, const Strides& strides) {
  if (shape.size() < 4 || strides.size() != shape.size()) return false;
  const std::optional<Order> order = order_in_memory(shape, strides);
  return order && !std::ranges::is_sorted(*order) && shape[1] > 1 && strides[1] == 1 &&
         is_row_major(in_order(shape, *order), in_order(strides, *order));
}

// The strides of the images that the graph is given, by its caller or by an external call.
std::vector<std::optional<Strides>> given_images(const Graph& graph) {
  std::vector<std::optional<Strides>> images(graph.values.size());
  const auto offer = [&](ValueId value, const Strides& strides) {
    if (is_turned_image(graph.type(value).shape, strides)) images[value] = strides;
  };
  for (const GraphInput& input : graph.inputs) offer(input.value, input.strides);
  for (const Node& node : graph.nodes) {
    const auto* call = node.as<op::LibraryCall>();
    for (size_t i = 0; call && i < std::min(node.results.size(), call->result_strides.size()); ++i)
      offer(node.results[i], call->result_strides[i]);
  }
  return images;
}

class LayoutFollower {
 public:
  LayoutFollower(const Graph& graph, std::vector<std::optional<Strides>> images)
      : old_(graph), rewriter_(graph), strides_(std::move(images)), stored_(graph.values.size(), kNone) {}

  Graph run() {
    for (const Node& node : old_.nodes) {
      if (const std::optional<Order> order = order_for(node)) {
        turn(node, *order);
        continue;
      }
      rewriter_.keep(node);
      if (node.kind() == OpKind::View && strides_[node.operands[0]]) follow_view(node);
    }
    return rewriter_.finish();
  }

 private:
  const Shape& shape_of(ValueId old) const { return old_.type(old).shape; }

  // That of its first operand that is as large as the work, and comes from an image.
  std::optional<Order> order_for(const Node& node) const {
    const bool joins = node.kind() == OpKind::Pointwise && node.has(ActsAlongDim);
    if (!joins && !node.as<op::Elementwise>() && !node.as<op::Reduce>()) return std::nullopt;
    for (const ValueId operand : node.operands) {
      if (!strides_[operand] || (node.as<op::Elementwise>() && shape_of(operand) != shape_of(node.result())))
        continue;
      std::optional<Order> order = order_in_memory(shape_of(operand), *strides_[operand]);
      if (order && !std::ranges::is_sorted(*order)) return order;
    }
    return std::nullopt;
  }

  void follow_view(const Node& view) {
    const ValueId operand = view.operands[0];
    if (const std::optional<Layout> layout = view_layout(old_, view, {0, *strides_[operand]})) {
      strides_[view.result()] = layout->strides;
      if (view.as<op::Reshape>() || view.as<op::Permute>()) stored_[view.result()] = stored_of(view, operand);
    }
  }

  // A new value whose row-major order is that of the old one's memory, or kNone if there are gaps.
  ValueId stored_of(const Node& reader, ValueId old) {
    const Node* maker = old_.producer(old);
    if (stored_[old] != kNone || (maker && maker->kind() == OpKind::View)) return stored_[old];
    return rewriter_.at(reader).permute(rewriter_[old],
                                        order_in_memory(shape_of(old), *strides_[old]).value());
  }

  // A reshape of what is stored, where that will do, since fusion sees through no pair of permutations.
  ValueId turned(const Node& reader, ValueId old, const Order& order) {
    Builder& b = rewriter_.at(reader);
    Shape shape = shape_of(old);
    if (shape.empty()) return rewriter_[old];
    if (stored_[old] != kNone && shape.size() == order.size() &&
        is_row_major(in_order(shape, order), in_order(*strides_[old], order)))
      return b.reshape(stored_[old], in_order(shape, order));
    shape.insert(shape.begin(), order.size() - shape.size(), 1);
    return b.permute(b.reshape(rewriter_[old], shape), order);
  }

  static Op turned(Op op, const Order& back) {
    std::visit(Overloaded{
                   [&](op::Reduce& reduce) {
                     for (int& dim : reduce.dims) dim = back[dim];
                     std::ranges::sort(reduce.dims);
                   },
                   [&](auto& other) {
                     if constexpr (requires { other.dim; }) other.dim = back[other.dim];
                   },
               },
               op);
    return op;
  }

  // A group norm's few channels lie side by side, and its pixels far apart. Taking the pixels first, as
  // columns, reads whole rows.
  ValueId without_outer_dims(const op::Reduce& reduce, ValueId operand, DType dtype) {
    Builder& b = rewriter_.builder();
    std::vector<int> outer = reduce.dims;
    int inner = b.rank(operand);
    for (; !outer.empty() && outer.back() == inner - 1; outer.pop_back()) --inner;
    const bool is_split = reduce.combine != Combine::MaxSumExp && inner < b.rank(operand) && !outer.empty();
    return is_split ? b.reduce(reduce.combine, operand, outer, arithmetic_type(dtype)) : operand;
  }

  void turn(const Node& node, const Order& order) {
    const Order back = inverse_of(order);
    std::vector<ValueId> operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(),
                           [&](ValueId old) { return turned(node, old, order); });
    const TensorType type{old_.type(node.result()).dtype, in_order(shape_of(node.result()), order)};
    Builder& b = rewriter_.at(node);
    const Op op = turned(node.op, back);
    if (const auto* reduce = std::get_if<op::Reduce>(&op))
      operands[0] = without_outer_dims(*reduce, operands[0], type.dtype);
    const std::vector<ValueId> results =
        b.add(op, std::move(operands), std::vector(node.results.size(), type));
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId old = node.results[i];
      rewriter_.replace(old, b.permute(results[i], back));
      strides_[old] = in_order(row_major_strides(type.shape), back);
      stored_[old] = results[i];
    }
  }

  const Graph& old_;
  Rewriter rewriter_;
  // By old value, for those that come from an image.
  std::vector<std::optional<Strides>> strides_;
  std::vector<ValueId> stored_;
};

}  // namespace

std::optional<Graph> follow_layouts(const Graph& graph) {
  std::vector<std::optional<Strides>> images = given_images(graph);
  // An update in place has a way of its own to take its input's layout.
  const auto is_image = [&](const Update& update) { return images[update.input].has_value(); };
  if (std::ranges::count(images, std::optional<Strides>()) == std::ssize(images) ||
      std::ranges::any_of(graph.updates, is_image))
    return std::nullopt;
  return LayoutFollower(graph, std::move(images)).run();
}

}  // namespace cutline
