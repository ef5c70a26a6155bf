#include "compiler/ir/patterns.h"

#include <algorithm>

namespace cutline {
namespace {

bool one_update_a_row(const Shape& base, const Shape& updates, const std::vector<int>& from) {
  for (int dim = 0; dim < updates.size(); ++dim) {
    const auto uses = std::ranges::count(from, dim);
    if (uses > 1 || (uses == 0 && updates[dim] != 1)) return false;
  }
  for (int dim = 0; dim < from.size(); ++dim) {
    if (from[dim] != op::kIndexed && base[dim] != updates[from[dim]]) return false;
  }
  return true;
}

// A tensor with the updates' dimensions, rearranged to the base's. Indexed dimensions get size 1.
ValueId aligned_with_base(Builder& builder, ValueId value, const std::vector<int>& from) {
  const Shape shape = builder.shape(value);
  Shape aligned;
  std::vector<int> order;
  for (const int dim : from) {
    aligned.push_back(dim == op::kIndexed ? 1 : shape[dim]);
    if (dim != op::kIndexed) order.push_back(dim);
  }
  if (!std::ranges::is_sorted(order)) {
    for (int dim = 0; dim < shape.size(); ++dim) {
      if (std::ranges::count(from, dim) == 0) order.push_back(dim);
    }
    value = builder.permute(value, std::move(order));
  }
  return builder.reshape(value, std::move(aligned));
}

bool is_zero(const Graph& graph, ValueId value) {
  const auto* splat = graph.produced_by<op::Splat>(value);
  return splat && std::visit([](auto number) { return number == 0; }, splat->value);
}

ValueId combined(Builder& builder, Combine combine, ValueId base, ValueId update) {
  if (combine == Combine::Replace || (combine == Combine::Sum && is_zero(builder.graph(), base)))
    return update;
  const Fn fn = combine == Combine::Sum       ? Fn::Add
                : combine == Combine::Product ? Fn::Mul
                : combine == Combine::Min     ? Fn::Min
                                              : Fn::Max;
  return builder.map(fn, {base, update}, builder.dtype(base));
}

ValueId select_hits(Builder& builder, Combine combine, ValueId base, ValueId updates,
                    const std::vector<int>& from, std::span<const ValueId> indices) {
  const TensorType type = builder.type(base);
  ValueId hit = kNone;
  size_t next = 0;
  for (int dim = 0; dim < type.rank(); ++dim) {
    if (from[dim] != op::kIndexed) continue;
    const ValueId position = builder.iota_along(dim, type.shape[dim], type.rank());
    const ValueId index = aligned_with_base(builder, indices[next++], from);
    const ValueId here = builder.map(Fn::Eq, {position, index}, DType::I64);
    hit = hit == kNone ? here : builder.map(Fn::And, {hit, here}, DType::Bool);
  }
  const ValueId changed = combined(builder, combine, base, aligned_with_base(builder, updates, from));
  return hit == kNone ? changed : builder.map(Fn::Select, {hit, changed, base}, type.dtype);
}

}  // namespace

ValueId scatter_or_select(Builder& builder, Combine combine, ValueId base, ValueId updates,
                          std::vector<int> from, std::span<const ValueId> indices) {
  const DType dtype = builder.dtype(base);
  if (dtype == DType::Bool && combine == Combine::Sum) combine = Combine::Max;
  if (dtype == DType::Bool && combine == Combine::Product) combine = Combine::Min;
  if (one_update_a_row(builder.shape(base), builder.shape(updates), from))
    return select_hits(builder, combine, base, updates, from, indices);
  if (is_half(dtype) && (combine == Combine::Sum || combine == Combine::Product)) {
    base = builder.convert(base, DType::F32);
    updates = builder.convert(updates, DType::F32);
  }
  return builder.convert(builder.scatter(combine, base, updates, std::move(from), indices), dtype);
}

}  // namespace cutline
