#include "runtime/shape.h"

#include <algorithm>

#include <fmt/format.h>

#include "runtime/error.h"

namespace cutline {

int64_t element_count(std::span<const int64_t> sizes) {
  constexpr int64_t kMostElements = int64_t{1} << 44;
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    if (size < 0) throw UserError("shape {} has a negative size", to_string(sizes));
    empty |= size == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > kMostElements) {
      throw UserError("shape {} has more than 2^44 elements", to_string(sizes));
    }
  }
  return empty ? 0 : count;
}

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim > 1; --dim) {
    strides[dim - 2] = strides[dim - 1] * std::max<int64_t>(shape[dim - 1], 1);
  }
  return strides;
}

bool is_row_major(const Shape& shape, const Strides& strides) {
  if (element_count(shape) == 0) return true;
  int64_t expected = 1;
  for (size_t dim = shape.size(); dim-- > 0; expected *= shape[dim]) {
    if (shape[dim] != 1 && strides[dim] != expected) return false;
  }
  return true;
}

int64_t element_span(const Shape& shape, const Strides& strides) {
  if (element_count(shape) == 0) return 0;
  int64_t span = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim) span += (shape[dim] - 1) * strides[dim];
  return span;
}

std::string to_string(std::span<const int64_t> sizes) { return fmt::format("[{}]", fmt::join(sizes, ", ")); }

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", name_of(type.dtype), to_string(type.shape));
}

}  // namespace cutline
