// Shapes, strides and tensor types. Strides count elements.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/dtype.h"

namespace cutline {

using Shape = std::vector<int64_t>;
using Strides = std::vector<int64_t>;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// The product of `sizes`. A UserError if it is beyond any memory, so that later arithmetic cannot overflow.
int64_t element_count(std::span<const int64_t> sizes);

Strides row_major_strides(const Shape& shape);

// Whether `strides` place the elements as row-major ones do. Strides of size-1 dimensions do not matter.
bool is_row_major(const Shape& shape, const Strides& strides);

// The number of elements from the first to the last that non-negative `strides` reach; 0 if there are none.
int64_t element_span(const Shape& shape, const Strides& strides);

// "[8, 3]"
std::string to_string(std::span<const int64_t> sizes);

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const { return element_count(shape); }
  int64_t bytes() const { return elements() * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

// "f32[8, 3]"
std::string to_string(const TensorType& type);

}  // namespace cutline
