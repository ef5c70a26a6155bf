#include "passes/analysis/layout.h"

#include <algorithm>
#include <set>

#include "compiler/ir/kernel_limits.h"
#include "compiler/ir/library_calls.h"

namespace cutline {
namespace {

// Follows the views, given a layout for every value that has storage.
void lay_out_views(const Graph& graph, Layouts& layouts) {
  for (const Node& node : graph.nodes) {
    if (node.kind() != OpKind::View) continue;
    const std::optional<Layout>& operand = layouts[node.operands[0]];
    layouts[node.result()] = operand ? view_layout(graph, node, *operand) : std::nullopt;
  }
}

// An update's value is a copy into its input. What it copies is laid out alike where only kernels read it, so
// that it can be made in place.
void lay_out_updates(const Graph& graph, Layouts& layouts) {
  if (graph.updates.empty()) return;
  const std::vector<ValueId> storage = storage_of_values(graph);
  std::vector<bool> fixed(graph.values.size());
  for (const NamedValue& output : graph.outputs) fixed[storage[output.value]] = true;
  for (const NamedValue& gradient : graph.gradients) fixed[storage[gradient.value]] = true;
  for (const Node& node : graph.nodes) {
    if (node.kind() != OpKind::Call && !node.as<op::Restride>()) continue;
    for (const ValueId operand : node.operands) fixed[storage[operand]] = true;
  }
  for (const Update& update : graph.updates) {
    layouts[update.value] = layouts[update.input];
    const Node* copy = graph.producer(update.value);
    if (!copy || !is_copy(graph, *copy)) continue;
    const TensorType& type = graph.type(update.value);
    if (element_span(type.shape, layouts[update.input]->strides) != type.elements()) continue;
    // A scatter writes into its base, so a chain of them shares one layout.
    for (ValueId source = copy->operands[0]; graph.producer(source) && !fixed[source];) {
      const Node& maker = *graph.producer(source);
      if (maker.kind() == OpKind::Pointwise || maker.as<op::Scatter>())
        layouts[source] = layouts[update.input];
      if (!maker.as<op::Scatter>()) break;
      source = maker.operands[0];
    }
  }
}

// The row pitch that a tensor of this type would like, in elements.
int64_t preferred_pitch(const TensorType& type) {
  // From here on, rounding to a whole 128-byte cache line costs under 2%.
  constexpr int64_t kLongRow = 4096;
  const int64_t columns = type.shape.back(), size = size_of(type.dtype);
  if (columns < kShortestAlignedRow || columns * size % 16 == 0 || type.elements() <= columns) return columns;
  return round_up(columns, (columns < kLongRow ? 16 : 128) / size);
}

// Storage whose layout someone else relies on.
std::vector<bool> fixed_storage(const Graph& graph, const std::vector<ValueId>& storage) {
  std::vector<bool> fixed(graph.values.size());
  for (const NamedValue& output : graph.outputs) fixed[storage[output.value]] = true;
  for (const NamedValue& gradient : graph.gradients) fixed[storage[gradient.value]] = true;
  for (const Update& update : graph.updates) fixed[storage[update.value]] = true;
  for (const Node& node : graph.nodes) {
    if (!node.is_opaque() && !node.as<op::Loop>()) continue;
    for (const ValueId operand : node.operands) fixed[storage[operand]] = true;
    for (const ValueId result : node.results) fixed[result] = true;
  }
  return fixed;
}

// The odd row lengths of the tensors that matmuls read or write, and that are ours to lay out.
std::set<int64_t> lengths_to_pad(const Graph& graph, const std::vector<ValueId>& storage,
                                 const std::vector<bool>& fixed) {
  std::set<int64_t> lengths;
  for (const Node& node : graph.nodes) {
    if (!node.is_matmul()) continue;
    for (const ValueId value : {storage[node.operands[0]], storage[node.operands[1]], node.result()}) {
      const TensorType& type = graph.type(value);
      if (!fixed[value] && graph.producer(value) && type.rank() >= 2 &&
          preferred_pitch(type) != type.shape.back())
        lengths.insert(type.shape.back());
    }
  }
  return lengths;
}

}  // namespace

std::optional<Strides> reshaped_strides(const Shape& from, const Strides& strides, const Shape& to) {
  if (is_row_major(from, strides)) return row_major_strides(to);
  Strides result(to.size(), 1);
  // `left` elements, `stride` apart, have been taken from `from` and not yet given to `to`.
  int64_t left = 1, stride = 1;
  size_t next = from.size();
  for (size_t dim = to.size(); dim-- > 0;) {
    while (left % to[dim] != 0) {
      if (from[--next] == 1) continue;
      if (left == 1) stride = strides[next];
      if (strides[next] != stride * left) return std::nullopt;
      left *= from[next];
    }
    result[dim] = stride;
    stride *= to[dim];
    left /= to[dim];
  }
  return result;
}

std::optional<Layout> view_layout(const Graph& graph, const Node& view, const Layout& operand) {
  const Shape& from = graph.type(view.operands[0]).shape;
  const Shape& to = graph.type(view.result()).shape;
  Layout layout = operand;
  if (view.as<op::Reshape>()) {
    auto strides = reshaped_strides(from, operand.strides, to);
    if (!strides) return std::nullopt;
    layout.strides = *std::move(strides);
  } else if (const auto* permute = view.as<op::Permute>()) {
    for (size_t dim = 0; dim < to.size(); ++dim) layout.strides[dim] = operand.strides[permute->order[dim]];
  } else if (view.as<op::Broadcast>()) {
    layout.strides.assign(to.size(), 0);
    for (size_t dim = 0; dim < from.size(); ++dim) {
      if (from[dim] != 1) layout.strides[to.size() - from.size() + dim] = operand.strides[dim];
    }
  } else if (const auto* slice = view.as<op::Slice>()) {
    if (slice->step < 0) return std::nullopt;
    layout.offset += slice->start * operand.strides[slice->dim];
    layout.strides[slice->dim] *= slice->step;
  } else if (const auto* restride = view.as<op::Restride>()) {
    if (!is_row_major(from, operand.strides)) return std::nullopt;
    layout = {operand.offset + restride->offset, restride->strides};
  }
  return layout;
}

std::optional<StorageLayout> storage_layout_for(const Graph& graph, const NamedValue& output) {
  StorageLayout layout{output.value, output.strides};
  if (layout.strides.empty()) layout.strides = row_major_strides(graph.type(output.value).shape);
  for (const Node* node; (node = graph.producer(layout.storage)) && node->kind() == OpKind::View;) {
    if (const auto* permute = node->as<op::Permute>()) {
      const Strides permuted = layout.strides;
      for (size_t dim = 0; dim < permuted.size(); ++dim) layout.strides[permute->order[dim]] = permuted[dim];
    } else if (node->as<op::Reshape>()) {
      auto strides = reshaped_strides(graph.type(layout.storage).shape, layout.strides,
                                      graph.type(node->operands[0]).shape);
      if (!strides) return std::nullopt;
      layout.strides = *std::move(strides);
    } else if (!node->as<op::Alias>()) {
      return std::nullopt;
    }
    layout.storage = node->operands[0];
  }
  return layout;
}

Layouts plain_layouts(const Graph& graph) {
  Layouts layouts(graph.values.size());
  for (const GraphInput& input : graph.inputs) layouts[input.value] = {0, input.strides};
  for (const Node& node : graph.nodes) {
    if (node.kind() == OpKind::Generator || node.kind() == OpKind::View) continue;
    const auto* call = node.as<op::LibraryCall>();
    for (size_t i = 0; i < node.results.size(); ++i) {
      const Shape& shape = graph.type(node.results[i]).shape;
      const bool stated =
          call && i < call->result_strides.size() && call->result_strides[i].size() == shape.size();
      layouts[node.results[i]] = {0, stated ? call->result_strides[i] : row_major_strides(shape)};
    }
  }
  for (const auto* results : {&graph.outputs, &graph.gradients}) {
    for (const NamedValue& output : *results) {
      if (auto wanted = storage_layout_for(graph, output))
        layouts[wanted->storage] = {0, std::move(wanted->strides)};
    }
  }
  lay_out_updates(graph, layouts);
  lay_out_views(graph, layouts);
  return layouts;
}

Layouts padded_layouts(const Graph& graph) {
  Layouts layouts = plain_layouts(graph);
  const std::vector<ValueId> storage = storage_of_values(graph);
  std::vector<bool> fixed = fixed_storage(graph, storage);
  const std::set<int64_t> lengths = lengths_to_pad(graph, storage, fixed);
  if (lengths.empty()) return layouts;
  std::vector<ValueId> padded;
  for (const Node& node : graph.nodes) {
    if (node.kind() == OpKind::Generator || node.kind() == OpKind::View) continue;
    for (const ValueId result : node.results) {
      const TensorType& type = graph.type(result);
      if (fixed[result] || type.rank() < 2 || !lengths.contains(type.shape.back())) continue;
      Shape shape = type.shape;
      shape.back() = preferred_pitch(type);
      layouts[result] = {0, row_major_strides(shape)};
      padded.push_back(result);
    }
  }
  // Take the padding back where it costs a view its strides, or a matmul its operand.
  std::vector<bool> had_strides(layouts.size());
  for (size_t value = 0; value < layouts.size(); ++value) had_strides[value] = layouts[value].has_value();
  lay_out_views(graph, layouts);
  for (size_t value = 0; value < layouts.size(); ++value) {
    if (had_strides[value] && !layouts[value]) fixed[storage[value]] = true;
  }
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const ValueId operand = node.operands[i];
      if (layouts[operand] && !can_take(graph, node, i, layouts[operand]->strides))
        fixed[storage[operand]] = true;
    }
  }
  for (const ValueId value : padded) {
    if (fixed[value]) layouts[value] = {0, row_major_strides(graph.type(value).shape)};
  }
  lay_out_views(graph, layouts);
  return layouts;
}

bool can_take(const Graph& graph, const Node& node, size_t operand, const Strides& strides) {
  const RoutineInfo* routine = routine_of(node);
  const OperandLayout wanted = routine ? routine->layout_of(operand) : OperandLayout::AnyStrides;
  const Shape& shape = graph.type(node.operands[operand]).shape;
  if (wanted == OperandLayout::Matrices) return as_matrices(shape, strides).has_value();
  return wanted == OperandLayout::AnyStrides || is_row_major(shape, strides);
}

std::optional<Matrices> as_matrices(const Shape& shape, const Strides& strides) {
  const size_t rank = shape.size();
  const int64_t rows = shape[rank - 2], columns = shape[rank - 1];
  const Shape flat{element_count(std::span(shape).first(rank - 2)), rows, columns};
  std::optional<Strides> merged = reshaped_strides(shape, strides, flat);
  if (!merged) return std::nullopt;
  int64_t& row_stride = (*merged)[1];
  int64_t& column_stride = (*merged)[2];
  // The stride of a size-1 dimension is ours to choose.
  if (flat[0] == 1) (*merged)[0] = 0;
  if (columns == 1) column_stride = 1;
  if (rows == 1) row_stride = column_stride == 1 ? columns : 1;
  const bool by_rows = column_stride == 1 && row_stride >= columns;
  const bool by_columns = row_stride == 1 && column_stride >= rows;
  if (!by_rows && !by_columns) return std::nullopt;
  return Matrices{flat, *std::move(merged)};
}

}  // namespace cutline
