#include "runtime/strided.h"

#include <algorithm>
#include <cstring>

namespace cutline {
namespace {

// Calls `copy(packed offset, strided offset, length)`, all in bytes, for each run that is contiguous in both.
template <typename Copy>
void for_each_run(const TensorType& type, const Strides& strides, Copy copy) {
  const Shape& shape = type.shape;
  const int64_t width = size_of(type.dtype);
  int outer_rank = type.rank();
  int64_t run = 1;
  while (outer_rank > 0 && (shape[outer_rank - 1] == 1 || strides[outer_rank - 1] == run)) {
    run *= shape[--outer_rank];
  }
  const int64_t count = type.elements();
  Shape index(outer_rank);
  for (int64_t packed = 0, strided = 0; packed < count; packed += run) {
    copy(packed * width, strided * width, run * width);
    for (int dim = outer_rank - 1; dim >= 0; --dim) {
      strided += strides[dim];
      if (++index[dim] < shape[dim]) break;
      strided -= shape[dim] * strides[dim];
      index[dim] = 0;
    }
  }
}

}  // namespace

Tensor read_strided(const TensorType& type, const Strides& strides, const std::byte* memory) {
  Tensor tensor(type);
  for_each_run(type, strides, [&](int64_t packed, int64_t strided, int64_t bytes) {
    std::memcpy(tensor.data() + packed, memory + strided, bytes);
  });
  return tensor;
}

void write_strided(const Tensor& tensor, const Strides& strides, std::byte* memory) {
  for_each_run(tensor.type(), strides, [&](int64_t packed, int64_t strided, int64_t bytes) {
    std::memcpy(memory + strided, tensor.data() + packed, bytes);
  });
}

bool may_overlap(const Shape& shape, const Strides& strides) {
  std::vector<std::pair<int64_t, int64_t>> dimensions;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 0) return false;
    if (shape[dim] > 1) dimensions.emplace_back(strides[dim], shape[dim]);
  }
  std::ranges::sort(dimensions);
  int64_t span = 1;
  for (const auto& [stride, size] : dimensions) {
    if (stride < span) return true;
    span += stride * (size - 1);
  }
  return false;
}

}  // namespace cutline
