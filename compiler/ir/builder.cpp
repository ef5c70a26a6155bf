#include "compiler/ir/builder.h"

#include <algorithm>
#include <numeric>

#include "runtime/error.h"

namespace cutline {
namespace {

Shape reduced_shape(Shape shape, std::vector<int>& dims) {
  std::ranges::sort(dims);
  for (const int dim : dims) shape[dim] = 1;
  return shape;
}

bool equal_but_for(Shape a, const Shape& b, int dim) {
  if (a.size() != b.size()) return false;
  a[dim] = b[dim];
  return a == b;
}

}  // namespace

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t dim = 0; dim < b.size(); ++dim) {
    int64_t& size = shape[a.size() - b.size() + dim];
    if (size == 1) size = b[dim];
    if (b[dim] != 1 && b[dim] != size)
      throw UserError("shapes {} and {} do not broadcast", to_string(a), to_string(b));
  }
  return shape;
}

ValueId Builder::input(std::string name, TensorType type, Role role, Strides strides) {
  const auto value = static_cast<ValueId>(graph_.values.size());
  if (strides.empty()) strides = row_major_strides(type.shape);
  graph_.values.push_back({.type = std::move(type), .name = std::move(name)});
  graph_.inputs.push_back({.value = value, .role = role, .strides = std::move(strides)});
  return value;
}

std::vector<ValueId> Builder::add(Op op, std::vector<ValueId> operands, std::vector<TensorType> results) {
  std::vector<ValueId> ids;
  for (TensorType& type : results) {
    element_count(type.shape);
    ids.push_back(static_cast<ValueId>(graph_.values.size()));
    graph_.values.push_back({.type = std::move(type), .producer = static_cast<NodeId>(graph_.nodes.size())});
  }
  graph_.nodes.push_back({std::move(op), std::move(operands), ids, origin_, recompute_});
  return ids;
}

ValueId Builder::add_one(Op op, std::vector<ValueId> operands, TensorType result) {
  element_count(result.shape);
  const auto value = static_cast<ValueId>(graph_.values.size());
  graph_.values.push_back({.type = std::move(result), .producer = static_cast<NodeId>(graph_.nodes.size())});
  graph_.nodes.push_back({std::move(op), std::move(operands), {value}, origin_, recompute_});
  return value;
}

ValueId Builder::with_size(ValueId value, int dim, bool is_varying) {
  if (!varies()) return value;
  const SharedSizes& known = graph_.values[value].sizes;
  Sizes sizes = known ? *known : Sizes(rank(value), kUnknownSize);
  if (sizes[dim] == kUnknownSize) sizes[dim] = Size::opaque(graph_.type(value).shape[dim], is_varying);
  graph_.values[value].sizes = std::make_shared<const Sizes>(std::move(sizes));
  return value;
}

ValueId Builder::splat(Scalar value, TensorType type) {
  return add_one(op::Splat{value}, {}, std::move(type));
}

ValueId Builder::iota(Shape shape) { return add_one(op::Iota{}, {}, {DType::I64, std::move(shape)}); }

ValueId Builder::iota_along(int dim, int64_t size, int rank) {
  Shape shape(rank, 1);
  shape[dim] = size;
  return iota(std::move(shape));
}

ValueId Builder::reshape(ValueId value, Shape shape) {
  const TensorType& from = graph_.type(value);
  if (shape == from.shape) return value;
  if (element_count(shape) != from.elements()) {
    throw UserError("shape {} cannot hold the {} elements of {}", to_string(shape), from.elements(),
                    to_string(from));
  }
  return add_one(op::Reshape{}, {value}, {from.dtype, std::move(shape)});
}

ValueId Builder::permute(ValueId value, std::vector<int> order) {
  const TensorType& from = graph_.type(value);
  std::vector<int> identity(from.rank());
  std::iota(identity.begin(), identity.end(), 0);
  if (order == identity) return value;
  if (!std::ranges::is_permutation(order, identity)) {
    throw UserError("{} is not an order of the dimensions of {}",
                    to_string(Shape(order.begin(), order.end())), to_string(from));
  }
  Shape shape;
  for (const int dim : order) shape.push_back(from.shape[dim]);
  return add_one(op::Permute{std::move(order)}, {value}, {from.dtype, std::move(shape)});
}

ValueId Builder::transpose(ValueId value) {
  std::vector<int> order(rank(value));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[order.size() - 1], order[order.size() - 2]);
  return permute(value, std::move(order));
}

ValueId Builder::broadcast(ValueId value, Shape shape) {
  const TensorType& from = graph_.type(value);
  if (shape == from.shape) return value;
  if (broadcast_shapes(from.shape, shape) != shape) {
    throw UserError("{} does not broadcast to {}", to_string(from), to_string(shape));
  }
  return add_one(op::Broadcast{}, {value}, {from.dtype, std::move(shape)});
}

ValueId Builder::slice(ValueId value, int dim, int64_t start, int64_t size, int64_t step) {
  TensorType result = type(value);
  const int64_t whole = result.shape[dim];
  if (size <= 1) step = 1;
  if (size == 0) start = 0;
  if (start == 0 && step == 1 && size == whole) return value;
  const int64_t last = start + (size - 1) * step;
  if (size > 0 && (std::min(start, last) < 0 || std::max(start, last) >= whole)) {
    throw UserError("elements {} to {} lie outside dimension {} of {}", start, last, dim, to_string(result));
  }
  result.shape[dim] = size;
  return add_one(op::Slice{dim, start, step}, {value}, std::move(result));
}

ValueId Builder::alias(ValueId value, bool stops_gradient) {
  return add_one(op::Alias{stops_gradient}, {value}, type(value));
}

ValueId Builder::restride(ValueId value, Shape shape, Strides strides, int64_t offset) {
  const int64_t available = graph_.type(value).elements();
  // In floating point, since the strides are the user's and may be anything.
  auto last = static_cast<double>(offset);
  bool valid = strides.size() == shape.size() && offset >= 0;
  for (size_t dim = 0; valid && dim < shape.size(); ++dim) {
    valid = strides[dim] >= 0;
    if (shape[dim] <= 1) strides[dim] = 0;
    last += (static_cast<double>(shape[dim]) - 1) * static_cast<double>(strides[dim]);
  }
  if (!valid || (element_count(shape) > 0 && last >= static_cast<double>(available))) {
    throw UserError("shape {} with strides {} at offset {} does not lie within {}", to_string(shape),
                    to_string(strides), offset, to_string(type(value)));
  }
  return add_one(op::Restride{offset, std::move(strides)}, {value}, {dtype(value), std::move(shape)});
}

ValueId Builder::map(Fn fn, std::vector<ValueId> operands, DType dtype) {
  Shape shape = graph_.type(operands[0]).shape;
  for (const ValueId operand : std::span(operands).subspan(1)) {
    const Shape& other = graph_.type(operand).shape;
    if (!other.empty() && other != shape) shape = broadcast_shapes(shape, other);
  }
  return add_one(op::Elementwise{fn, arithmetic_type(dtype)}, std::move(operands),
                 {is_comparison(fn) ? DType::Bool : dtype, std::move(shape)});
}

ValueId Builder::map(Fn fn, std::vector<ValueId> operands) {
  const auto values = std::span(operands).subspan(fn == Fn::Select ? 1 : 0);
  const auto typed = std::ranges::find_if(
      values, [&](ValueId value) { return rank(value) > 0 || !graph_.produced_by<op::Splat>(value); });
  const DType type = dtype(typed == values.end() ? values.front() : *typed);
  return map(fn, std::move(operands), type);
}

ValueId Builder::convert(ValueId value, DType dtype) {
  return this->dtype(value) == dtype ? value : map(Fn::Convert, {value}, dtype);
}

ValueId Builder::copy(ValueId value) { return map(Fn::Convert, {value}, dtype(value)); }

ValueId Builder::random(int64_t stream, ValueId counter, DType dtype) {
  return add_one(op::Random{stream}, {counter}, {dtype, shape(counter)});
}

ValueId Builder::check_index(ValueId index, int64_t size, bool wraps) {
  if (!is_integer(dtype(index)))
    throw UserError("an index must be an integer tensor, not {}", to_string(type(index)));
  if (size == 0 && graph_.type(index).elements() > 0)
    throw UserError("a dimension of size 0 cannot be indexed");
  return add_one(op::CheckIndex{size, wraps}, {index}, {DType::I64, shape(index)});
}

ValueId Builder::concat(std::vector<ValueId> parts, int dim) {
  TensorType result = type(parts[0]);
  for (const ValueId part : std::span(parts).subspan(1)) {
    const TensorType& next = graph_.type(part);
    if (next.dtype != result.dtype || !equal_but_for(result.shape, next.shape, dim)) {
      throw UserError("{} and {} cannot be joined along dimension {}", to_string(type(parts[0])),
                      to_string(next), dim);
    }
    result.shape[dim] += next.shape[dim];
  }
  return add_one(op::Concat{dim}, std::move(parts), std::move(result));
}

ValueId Builder::insert(ValueId base, ValueId part, int dim, int64_t start, int64_t step) {
  TensorType result = type(base);
  const TensorType& piece = graph_.type(part);
  const bool fits =
      piece.dtype == result.dtype && equal_but_for(result.shape, piece.shape, dim) && step > 0 &&
      (piece.shape[dim] == 0 || (start >= 0 && start + (piece.shape[dim] - 1) * step < result.shape[dim]));
  if (!fits) {
    throw UserError("{} does not fit into {} at {} along dimension {}", to_string(piece), to_string(result),
                    start, dim);
  }
  return add_one(op::Insert{dim, start, step}, {base, part}, std::move(result));
}

ValueId Builder::gather(ValueId source, std::vector<int> from, std::span<const ValueId> indices,
                        Shape shape) {
  std::vector<ValueId> operands{source};
  operands.insert(operands.end(), indices.begin(), indices.end());
  return add_one(op::Gather{std::move(from)}, std::move(operands), {dtype(source), std::move(shape)});
}

ValueId Builder::scatter(Combine combine, ValueId base, ValueId updates, std::vector<int> from,
                         std::span<const ValueId> indices) {
  std::vector<ValueId> operands{base, updates};
  operands.insert(operands.end(), indices.begin(), indices.end());
  return add_one(op::Scatter{combine, std::move(from)}, std::move(operands), type(base));
}

ValueId Builder::reduce(Combine combine, ValueId value, std::vector<int> dims, std::optional<DType> dtype) {
  const bool position = combine == Combine::ArgMin || combine == Combine::ArgMax;
  TensorType result{position ? DType::I64 : dtype.value_or(this->dtype(value)),
                    reduced_shape(shape(value), dims)};
  return add_one(op::Reduce{combine, std::move(dims)}, {value}, std::move(result));
}

std::pair<ValueId, ValueId> Builder::max_sum_exp(ValueId value, std::vector<int> dims) {
  const TensorType result{dtype(value), reduced_shape(shape(value), dims)};
  const auto results = add(op::Reduce{Combine::MaxSumExp, std::move(dims)}, {value}, {result, result});
  return {results[0], results[1]};
}

ValueId Builder::scan(Combine combine, ValueId value, int dim, std::optional<DType> dtype) {
  return add_one(op::Scan{combine, dim}, {value}, {dtype.value_or(this->dtype(value)), shape(value)});
}

ValueId Builder::matmul(ValueId lhs, ValueId rhs, ValueId bias, std::optional<DType> dtype) {
  const TensorType a = type(lhs), b = type(rhs);
  if (a.dtype != b.dtype || a.rank() < 2 || b.rank() < 2 || a.shape.back() != b.shape[b.rank() - 2]) {
    throw UserError("{} and {} cannot be multiplied as matrices", to_string(a), to_string(b));
  }
  const Shape batch =
      broadcast_shapes({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
  const auto batched = [&](int64_t rows, int64_t columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const int64_t rows = a.shape[a.rank() - 2], depth = a.shape.back(), columns = b.shape.back();
  std::vector<ValueId> operands{broadcast(lhs, batched(rows, depth)),
                                broadcast(rhs, batched(depth, columns))};
  if (bias != kNone) operands.push_back(bias);
  return add_one(op::LibraryCall{Routine::Matmul}, std::move(operands),
                 {dtype.value_or(a.dtype), batched(rows, columns)});
}

}  // namespace cutline
