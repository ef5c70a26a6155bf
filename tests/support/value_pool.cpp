#include "tests/support/value_pool.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/reference/ops.h"

namespace cutline::testing {

void ValuePool::offer(ValueId value) {
  if (std::ranges::find(values_, value) == values_.end()) values_.push_back(value);
}

ValueId ValuePool::input(const Tensor& contents, Role role, Strides strides) {
  const std::string name = "in" + std::to_string(case_.inputs.size());
  case_.inputs[name] = contents;
  return b_.input(name, contents.type(), role, std::move(strides));
}

ValueId ValuePool::input(const TensorType& type, Role role) {
  TensorType stored = type;
  const int64_t repeated = type.rank() > 0 && dice_.one_in(12) ? dice_.below(type.rank()) : kNone;
  if (repeated != kNone) stored.shape[repeated] = 1;
  Strides strides = dice_.strides(stored.shape);
  if (repeated != kNone) strides[repeated] = 0;
  return input(reference::broadcast(dice_.awkward_tensor(stored), type.shape), role, std::move(strides));
}

ValueId ValuePool::any(int least_rank) {
  if (values_.empty() || dice_.one_in(12)) offer(input({dice_.any_type(), dice_.shape()}));
  const int64_t count = std::ssize(values_);
  const ValueId value =
      values_[count - 1 - dice_.below(dice_.one_in(3) ? count : std::min<int64_t>(count, 2))];
  Shape shape = b_.shape(value);
  while (std::ssize(shape) < least_rank) shape.insert(shape.begin() + dice_.between(0, std::ssize(shape)), 1);
  return b_.reshape(value, shape);
}

ValueId ValuePool::any_float(int least_rank) {
  const ValueId value = any(least_rank);
  return is_float(b_.dtype(value)) ? value : b_.convert(value, dice_.float_type());
}

ValueId ValuePool::of_type(const TensorType& type) {
  std::vector<ValueId> fits;
  for (const ValueId value : values_) {
    if (b_.type(value).elements() == type.elements()) fits.push_back(value);
  }
  if (fits.empty() || dice_.one_in(4)) return input(type);
  return b_.convert(b_.reshape(fits[dice_.below(std::ssize(fits))], type.shape), type.dtype);
}

ValueId ValuePool::fitting(TensorType type) {
  if (dice_.one_in(6)) {
    if (!is_float(type.dtype)) return b_.integer(dice_.pick({0, 1, 1, 2, 3, -1, 7, 64}));
    return b_.real(dice_.pick<double>({0.0, -0.0, 1, 1, 2, 0.1, -0.5, 3, -INFINITY}));
  }
  if (dice_.one_in(3)) {
    for (int64_t& size : type.shape) size = dice_.one_in(2) ? 1 : size;
    if (type.rank() > 0 && dice_.one_in(3)) type.shape.erase(type.shape.begin());
  }
  return of_type(type);
}

ValueId ValuePool::index(const Shape& shape, int64_t size) {
  const bool wraps = dice_.one_in(2);
  const TensorType type{dice_.one_in(3) ? DType::I32 : DType::I64, shape};
  const auto most = static_cast<double>(size - 1);
  return b_.check_index(
      input(dice_.tensor(type, wraps ? -most - 1 : 0, most), Role::Data, dice_.strides(shape)), size, wraps);
}

}  // namespace cutline::testing
