#include "passes/legalize/outputs.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compiler/ir/builder.h"
#include "passes/analysis/layout.h"

namespace cutline {
namespace {

bool only_output_reads(const Graph& graph, ValueId output, ValueId storage, const std::vector<int>& uses) {
  for (ValueId value = output; uses[value] == 1; value = graph.producer(value)->operands[0]) {
    if (value == storage) return true;
  }
  return false;
}

bool rows_are_contiguous(const Shape& shape, const Strides& strides) {
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] != 1) return strides[dim] == 1;
  }
  return true;
}

bool can_write(const Node& node, const Shape& shape, const Strides& strides, bool accumulated) {
  if (node.is_matmul()) {
    // A result that is wanted by columns is made by swapping the operands, which a bias would not follow.
    const std::optional<Matrices> matrices = as_matrices(shape, strides);
    return matrices && (node.operands.size() == 2 || (matrices->strides[2] == 1 && !accumulated));
  }
  if (accumulated && node.kind() != OpKind::Pointwise) return false;
  return node.as<op::Loop>() || rows_are_contiguous(shape, strides);
}

bool is_written_in_place(const Graph& graph, const NamedValue& output, const std::vector<int>& uses,
                         bool callers_memory) {
  const std::optional<StorageLayout> wanted = storage_layout_for(graph, output);
  const Node* node = wanted ? graph.producer(wanted->storage) : nullptr;
  if (!node || node->kind() == OpKind::Generator) return false;
  const Shape& shape = graph.type(wanted->storage).shape;
  const bool row_major = is_row_major(shape, wanted->strides);
  if (node->is_opaque()) {
    const auto* opaque = node->as<op::LibraryCall>();
    const size_t result = wanted->storage - node->result();
    const bool stated =
        result < opaque->result_strides.size() && opaque->result_strides[result].size() == shape.size();
    return row_major && (!stated || is_row_major(shape, opaque->result_strides[result]));
  }
  if (row_major && !callers_memory) return true;
  return only_output_reads(graph, output.value, wanted->storage, uses) &&
         can_write(*node, shape, wanted->strides, output.accumulated);
}

// The storage of the gradients that are disjoint, aligned stretches of it and together fill it, as those of a
// batch of matmuls are. They are handed out where they lie.
std::set<ValueId> storage_tiled_by_gradients(const Graph& graph, const std::vector<ValueId>& storage) {
  const auto is_part = [&](const NamedValue& gradient) {
    return graph.type(gradient.value).elements() < graph.type(storage[gradient.value]).elements();
  };
  if (std::ranges::none_of(graph.gradients, is_part)) return {};
  const Layouts layouts = plain_layouts(graph);
  std::map<ValueId, std::multimap<int64_t, int64_t>> stretches;
  for (const NamedValue& gradient : graph.gradients) {
    const TensorType& type = graph.type(gradient.value);
    const std::optional<Layout>& layout = layouts[gradient.value];
    const bool usable = layout && is_part(gradient) && is_row_major(type.shape, layout->strides) &&
                        (gradient.strides.empty() || is_row_major(type.shape, gradient.strides)) &&
                        layout->offset * size_of(type.dtype) % 16 == 0;
    stretches[storage[gradient.value]].emplace(usable ? layout->offset : -1, type.elements());
  }
  std::set<ValueId> tiled;
  for (const auto& [base, parts] : stretches) {
    int64_t end = 0;
    const auto follows = [&](const auto& part) {
      return part.first == std::exchange(end, end + part.second);
    };
    const Node* producer = graph.producer(base);
    if (producer && !producer->is_opaque() && std::ranges::all_of(parts, follows) &&
        end == graph.type(base).elements())
      tiled.insert(base);
  }
  return tiled;
}

}  // namespace

void give_outputs_storage(Graph& graph, bool callers_memory) {
  const std::vector<int> uses = count_uses(graph);
  const std::vector<bool> from_tangent = depends_on_tangent(graph);
  const std::vector<ValueId> storage = storage_of_values(graph);
  const std::set<ValueId> tiled = storage_tiled_by_gradients(graph, storage);
  Builder builder(graph);
  const auto copy = [&](ValueId& value) {
    builder.set_origin(graph.producer(value) ? graph.producer(value)->origin : kNone);
    value = builder.copy(value);
  };
  for (NamedValue& output : graph.outputs) {
    if (!is_written_in_place(graph, output, uses, callers_memory)) copy(output.value);
  }
  for (NamedValue& gradient : graph.gradients) {
    // One that needs no tangent might share memory with an output or a saved tensor.
    const bool in_place =
        tiled.contains(storage[gradient.value]) || is_written_in_place(graph, gradient, uses, callers_memory);
    if (!from_tangent[gradient.value] || !in_place) copy(gradient.value);
  }
  for (Update& update : graph.updates) copy(update.value);
}

}  // namespace cutline
