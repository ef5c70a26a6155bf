// Small things done with dimensions, by several families of ops.
#pragma once

#include "compiler/ir/builder.h"

namespace cutline::aten {

// -1 is the last. A UserError if there is no such dimension.
int wrap_dim(int64_t dim, int rank);
// In the given order. Also refuses repeats.
std::vector<int> wrap_dims(std::span<const int64_t> dims, int rank);
// first, first + 1, ..., end - 1
std::vector<int> dim_range(int first, int end);

// The product of the sizes at `dims`.
int64_t count_along(const Shape& shape, std::span<const int> dims);
// `dims` ascend.
Shape without_dims(const Shape& shape, std::span<const int> dims);
Shape resized(Shape shape, int dim, int64_t size);

// A UserError for an offset or a size so large that arithmetic on it could overflow.
int64_t bounded(int64_t amount);

// A UserError that calls the value `what`, unless it has this shape.
void require_shape(const Builder& builder, ValueId value, const Shape& shape, std::string_view what);

// A UserError unless it has at least that rank.
void require_rank(const Builder& builder, ValueId value, int least);

ValueId unsqueeze(Builder& builder, ValueId value, int dim);
// Puts dimensions of size 1 in front, up to `rank`.
ValueId with_rank(Builder& builder, ValueId value, int rank);
ValueId flattened(Builder& builder, ValueId value);
ValueId zeros(Builder& builder, TensorType type);

// Python's start:end:step over `whole` elements.
struct Range {
  int64_t start, size, step;
};

Range clamped_range(std::optional<int64_t> start, std::optional<int64_t> end, int64_t step, int64_t whole);

// -1 is the last element.
int64_t wrap_index(int64_t index, int64_t size);

// The elements where dim2's position is dim1's plus `offset`, as a new last dimension. A view.
ValueId diagonal_of(Builder& builder, ValueId value, int64_t offset, int dim1, int dim2);

// Runs of `size` elements, `step` apart along `dim`, as a new last dimension. A view.
ValueId windows_of(Builder& builder, ValueId value, int64_t dim, int64_t size, int64_t step);

}  // namespace cutline::aten
