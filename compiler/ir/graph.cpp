#include "compiler/ir/graph.h"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "compiler/ir/library_calls.h"

namespace cutline {
namespace {

constexpr int64_t kMostFlops = int64_t{1} << 61;

int64_t total_matrix_flops(const Graph& graph) {
  int64_t flops = 0;
  for (const Node& node : graph.nodes) flops = std::min(flops + matrix_flops(graph, node), kMostFlops);
  return flops;
}

}  // namespace

int64_t capped_product(int64_t a, int64_t b) { return b != 0 && a > kMostFlops / b ? kMostFlops : a * b; }

std::string Graph::label(ValueId value) const {
  if (!values[value].name.empty()) return values[value].name;
  const Node* node = producer(value);
  return fmt::format("{}/{}", node ? origin_name(*node) : "input", value);
}

std::string Graph::origin_name(const Node& node) const {
  return node.origin == kNone ? std::string(name_of(node.op)) : origins[node.origin].name;
}

std::vector<ValueId> storage_of_values(const Graph& graph) {
  std::vector<ValueId> storage(graph.values.size());
  std::iota(storage.begin(), storage.end(), 0);
  for (const Node& node : graph.nodes) {
    if (node.kind() == OpKind::View) storage[node.result()] = storage[node.operands[0]];
  }
  return storage;
}

std::vector<int> view_depths(const Graph& graph) {
  std::vector<int> depths(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.kind() == OpKind::View) depths[node.result()] = depths[node.operands[0]] + 1;
  }
  return depths;
}

std::vector<bool> depends_on_tangent(const Graph& graph) {
  std::vector<bool> depends(graph.values.size());
  for (const GraphInput& input : graph.inputs) depends[input.value] = input.role == Role::Tangent;
  for (const Node& node : graph.nodes) {
    const bool any =
        std::ranges::any_of(node.operands, [&](ValueId operand) { return bool(depends[operand]); });
    for (const ValueId result : node.results) depends[result] = any;
  }
  return depends;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId operand : node.operands) ++uses[operand];
  }
  for (const NamedValue& output : graph.outputs) ++uses[output.value];
  for (const NamedValue& gradient : graph.gradients) ++uses[gradient.value];
  for (const Update& update : graph.updates) ++uses[update.value];
  return uses;
}

bool is_copy(const Graph& graph, const Node& node) {
  const auto* elementwise = node.as<op::Elementwise>();
  if (!elementwise || elementwise->fn != Fn::Convert) return false;
  const TensorType& type = graph.type(node.result());
  return graph.type(node.operands[0]) == type && elementwise->compute == arithmetic_type(type.dtype);
}

int64_t matrix_flops(const Graph& graph, const Node& node) {
  if (node.kind() != OpKind::Call) return 0;
  if (node.origin != kNone && graph.origins[node.origin].flops) return *graph.origins[node.origin].flops;
  const auto operand = [&](int index) -> const TensorType& { return graph.type(node.operands[index]); };
  if (const RoutineInfo* routine = routine_of(node)) return routine->flops(graph, node);
  if (node.as<op::Attention>()) {
    return capped_product(2 * (operand(0).elements() + graph.type(node.result()).elements()),
                          operand(1).shape[2]);
  }
  if (node.as<op::AttentionBackward>()) {
    // The scores again, and the gradients of the weights, q, k and v.
    return capped_product(6 * operand(1).elements() + 4 * operand(0).elements(), operand(2).shape[2]);
  }
  if (const auto* loop = node.as<op::Loop>()) {
    return capped_product(loop->extent / loop->chunk, total_matrix_flops(*loop->body)) +
           (loop->tail ? total_matrix_flops(*loop->tail) : 0);
  }
  return 0;
}

}  // namespace cutline
