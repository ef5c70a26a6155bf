#include "tests/support/dice.h"

#include <cmath>
#include <limits>
#include <numeric>

namespace cutline::testing {

std::vector<int> Dice::permutation(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int i = count; i > 1; --i) std::swap(order[i - 1], order[below(i)]);
  return order;
}

DType Dice::float_type() {
  return pick({DType::F32, DType::F32, DType::F32, DType::BF16, DType::BF16, DType::F16, DType::F64});
}

DType Dice::any_type() {
  return one_in(3) ? pick({DType::I64, DType::I32, DType::I16, DType::I8, DType::U8, DType::Bool})
                   : float_type();
}

Shape Dice::shape() {
  if (one_in(6)) {
    Shape shape{pick({1, 2, 3, 5, 8}), pick({130, 257, 512, 1000, 1024, 2051})};
    if (one_in(2)) std::swap(shape[0], shape[1]);
    return shape;
  }
  if (one_in(10)) return {pick({32, 33, 64, 70}), pick({32, 40, 64, 65})};
  Shape shape(pick({0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4}));
  for (int64_t& size : shape)
    size = shape.size() < 3 && one_in(3) ? pick({12, 16, 17, 32, 33}) : pick({1, 2, 3, 4, 5, 7, 8});
  if (!shape.empty() && one_in(25)) shape[below(std::ssize(shape))] = 0;
  return shape;
}

Strides Dice::strides(const Shape& shape) {
  if (!one_in(3)) return row_major_strides(shape);
  Strides strides(shape.size());
  int64_t stride = one_in(5) ? 2 : 1;
  for (const int dim : permutation(static_cast<int>(shape.size()))) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1) + (one_in(3) ? between(1, 3) : 0);
  }
  return strides;
}

Tensor Dice::tensor(const TensorType& type, double low, double high) {
  Tensor result(type);
  for (int64_t i = 0, count = type.elements(); i < count; ++i) {
    if (is_float(type.dtype)) {
      result.set_real(i, uniform(low, high));
    } else {
      result.set_integer(i, between(static_cast<int64_t>(low), static_cast<int64_t>(high)));
    }
  }
  return result;
}

Tensor Dice::awkward_tensor(const TensorType& type) {
  if (type.dtype == DType::Bool) return tensor(type, 0, 1);
  const double high = is_float(type.dtype) ? pick({1, 2, 2, 8}) : pick({3, 9, 100});
  Tensor result = tensor(type, one_in(4) ? 0 : -high, high);
  const int64_t count = type.elements();
  if (one_in(4)) {
    for (int64_t i = 0; i < count; ++i) result.set_real(i, std::round(2 * result.real(i)) / 2);
  }
  const int64_t most = std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(type.dtype));
  for (int64_t left = count > 0 && one_in(3) ? between(1, 1 + count / 40) : 0; left > 0; --left) {
    const int64_t at = below(count);
    if (is_float(type.dtype)) {
      result.set_real(at, pick<double>({NAN, INFINITY, -INFINITY, -INFINITY, 0.0, -0.0, 1e4, -1e-6}));
    } else {
      result.set_integer(at, pick<int64_t>({most, ~most, -1, 0}));
    }
  }
  return result;
}

}  // namespace cutline::testing
