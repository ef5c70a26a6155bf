#include "compiler/aten/dims.h"

#include <algorithm>
#include <numeric>

#include "runtime/error.h"

namespace cutline::aten {

int wrap_dim(int64_t dim, int rank) {
  if (dim < -rank || dim >= rank) throw UserError("dimension {} is out of range for rank {}", dim, rank);
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

std::vector<int> wrap_dims(std::span<const int64_t> dims, int rank) {
  std::vector<int> wrapped;
  for (const int64_t dim : dims) {
    if (std::ranges::count(wrapped, wrap_dim(dim, rank)) > 0)
      throw UserError("dimension {} appears twice in {}", wrap_dim(dim, rank), to_string(dims));
    wrapped.push_back(wrap_dim(dim, rank));
  }
  return wrapped;
}

std::vector<int> dim_range(int first, int end) {
  std::vector<int> dims(std::max(end - first, 0));
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

int64_t count_along(const Shape& shape, std::span<const int> dims) {
  int64_t count = 1;
  for (const int dim : dims) count *= shape[dim];
  return count;
}

Shape without_dims(const Shape& shape, std::span<const int> dims) {
  Shape rest;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (!std::ranges::binary_search(dims, dim)) rest.push_back(shape[dim]);
  }
  return rest;
}

Shape resized(Shape shape, int dim, int64_t size) {
  shape[dim] = size;
  return shape;
}

int64_t bounded(int64_t amount) {
  constexpr int64_t kMost = int64_t{1} << 44;
  if (amount < -kMost || amount > kMost) throw UserError("{} is beyond the limit of 2^44 elements", amount);
  return amount;
}

void require_shape(const Builder& builder, ValueId value, const Shape& shape, std::string_view what) {
  if (builder.shape(value) != shape) {
    throw UserError("'{}' must have shape {}, and is {}", what, to_string(shape),
                    to_string(builder.type(value)));
  }
}

void require_rank(const Builder& builder, ValueId value, int least) {
  if (builder.rank(value) < least)
    throw UserError("it needs a tensor of rank {} or more, not {}", least, to_string(builder.type(value)));
}

ValueId unsqueeze(Builder& builder, ValueId value, int dim) {
  Shape shape = builder.shape(value);
  shape.insert(shape.begin() + dim, 1);
  return builder.reshape(value, std::move(shape));
}

ValueId with_rank(Builder& builder, ValueId value, int rank) {
  Shape shape = builder.shape(value);
  shape.insert(shape.begin(), std::max(rank - builder.rank(value), 0), 1);
  return builder.reshape(value, std::move(shape));
}

ValueId flattened(Builder& builder, ValueId value) {
  return builder.reshape(value, {builder.type(value).elements()});
}

ValueId zeros(Builder& builder, TensorType type) { return builder.splat(int64_t{0}, std::move(type)); }

Range clamped_range(std::optional<int64_t> start, std::optional<int64_t> end, int64_t step, int64_t whole) {
  if (step <= 0) throw UserError("the step must be positive, not {}", step);
  const auto place = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + whole : index, 0, whole);
  };
  const int64_t first = place(start.value_or(0)), length = place(end.value_or(whole)) - first;
  if (length <= 0) return {0, 0, 1};
  return {first, 1 + (length - 1) / step, std::min(step, length)};
}

int64_t wrap_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) throw UserError("index {} is out of range for size {}", index, size);
  return index < 0 ? index + size : index;
}

ValueId diagonal_of(Builder& builder, ValueId value, int64_t offset, int dim1, int dim2) {
  if (dim1 == dim2) throw UserError("a diagonal needs two different dimensions, and both are {}", dim1);
  const Shape whole = builder.shape(value);
  const Strides steps = row_major_strides(whole);
  const int64_t row = std::max<int64_t>(-bounded(offset), 0), column = std::max<int64_t>(offset, 0);
  const int64_t length = std::max<int64_t>(std::min(whole[dim1] - row, whole[dim2] - column), 0);
  const int gone[] = {std::min(dim1, dim2), std::max(dim1, dim2)};
  Shape shape = without_dims(whole, gone);
  Strides strides = without_dims(steps, gone);
  shape.push_back(length);
  strides.push_back(steps[dim1] + steps[dim2]);
  const int64_t first = length == 0 ? 0 : row * steps[dim1] + column * steps[dim2];
  return builder.restride(value, std::move(shape), std::move(strides), first);
}

ValueId windows_of(Builder& builder, ValueId value, int64_t dim, int64_t size, int64_t step) {
  const ValueId source = with_rank(builder, value, 1);
  Shape shape = builder.shape(source);
  Strides strides = row_major_strides(shape);
  dim = wrap_dim(dim, builder.rank(source));
  if (size < 0 || size > shape[dim] || step <= 0)
    throw UserError("windows of size {} and step {} do not fit a dimension of size {}", size, step,
                    shape[dim]);
  if (builder.rank(value) == 0) return builder.slice(source, 0, 0, size);
  shape.push_back(size);
  strides.push_back(strides[dim]);
  strides[dim] *= std::min(step, shape[dim]);
  shape[dim] = (shape[dim] - size) / step + 1;
  return builder.restride(source, shape, strides, 0);
}

}  // namespace cutline::aten
