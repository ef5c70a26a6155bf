#include <cstring>

#include "compiler/ir/reference/ops.h"
#include "runtime/error.h"

namespace cutline::reference {
namespace {

// Calls visit(i, offset + sum(index[d] * strides[d])) for the i-th index of `shape` in row-major order.
template <typename Visit>
void walk(const Shape& shape, const Strides& strides, int64_t offset, Visit visit) {
  Shape index(shape.size());
  for (int64_t i = 0, count = element_count(shape); i < count; ++i) {
    visit(i, offset);
    for (size_t dim = shape.size(); dim-- > 0;) {
      if (++index[dim] < shape[dim]) {
        offset += strides[dim];
        break;
      }
      offset -= (shape[dim] - 1) * strides[dim];
      index[dim] = 0;
    }
  }
}

// Copies elements as bytes, whatever their type.
auto element_copier(Tensor& to, const Tensor& from) {
  return [target = to.data(), source = from.data(), size = size_of(to.type().dtype)](int64_t at, int64_t of) {
    std::memcpy(target + at * size, source + of * size, size);
  };
}

Tensor cloned(const Tensor& tensor) {
  Tensor result(tensor.type());
  std::memcpy(result.data(), tensor.data(), tensor.type().bytes());
  return result;
}

// For each element of `walked`, the row-major position in `table` that a gather or scatter pairs it with.
std::vector<int64_t> positions(const std::vector<int>& from, const Shape& table, const Shape& walked,
                               std::span<const Tensor> indices) {
  const Strides table_strides = row_major_strides(table);
  std::vector<int64_t> found(element_count(walked));
  Strides strides(walked.size());
  auto next = indices.begin();
  for (size_t dim = 0; dim < from.size(); ++dim) {
    if (from[dim] != op::kIndexed) {
      strides[from[dim]] += table_strides[dim];
      continue;
    }
    const Tensor index = broadcast(*next++, walked);
    for (int64_t i = 0; i < std::ssize(found); ++i) {
      const int64_t position = index.integer(i);
      ensure(position >= 0 && position < table[dim], "an unchecked index is out of range");
      found[i] += position * table_strides[dim];
    }
  }
  walk(walked, strides, 0, [&](int64_t i, int64_t position) { found[i] += position; });
  return found;
}

}  // namespace

Tensor reshaped(const Tensor& tensor, const Shape& shape) {
  return {{tensor.type().dtype, shape},
          std::shared_ptr<std::byte>(std::make_shared<Tensor>(tensor), tensor.data())};
}

Tensor restrided(const Tensor& tensor, const Shape& shape, const op::Restride& restride) {
  Tensor result({tensor.type().dtype, shape});
  walk(shape, restride.strides, restride.offset, element_copier(result, tensor));
  return result;
}

Tensor permuted(const Tensor& tensor, const std::vector<int>& order) {
  const Strides from = row_major_strides(tensor.type().shape);
  Shape shape;
  Strides strides;
  for (const int dim : order) {
    shape.push_back(tensor.type().shape[dim]);
    strides.push_back(from[dim]);
  }
  return is_row_major(shape, strides) ? reshaped(tensor, shape) : restrided(tensor, shape, {0, strides});
}

Tensor broadcast(const Tensor& tensor, const Shape& shape) {
  Shape from = tensor.type().shape;
  if (from == shape) return tensor;
  from.insert(from.begin(), shape.size() - from.size(), 1);
  Strides strides = row_major_strides(from);
  for (size_t dim = 0; dim < from.size(); ++dim) strides[dim] *= from[dim] != 1;
  return restrided(tensor, shape, {0, strides});
}

Tensor sliced(const Tensor& tensor, const op::Slice& slice, int64_t size) {
  Shape shape = tensor.type().shape;
  Strides strides = row_major_strides(shape);
  const int64_t offset = slice.start * strides[slice.dim];
  shape[slice.dim] = size;
  strides[slice.dim] *= size > 1 ? slice.step : 0;
  return restrided(tensor, shape, {offset, strides});
}

void write_part(Tensor& base, const Tensor& part, const op::Insert& place) {
  const Shape& shape = part.type().shape;
  if (element_count(shape) == 0) return;
  Strides strides = row_major_strides(base.type().shape);
  const int64_t offset = place.start * strides[place.dim];
  strides[place.dim] *= shape[place.dim] > 1 ? place.step : 0;
  const auto copy = element_copier(base, part);
  walk(shape, strides, offset, [&](int64_t i, int64_t position) { copy(position, i); });
}

Tensor inserted(const Tensor& base, const Tensor& part, const op::Insert& place) {
  Tensor result = cloned(base);
  write_part(result, part, place);
  return result;
}

Tensor concat(const Tensors& parts, int dim, const TensorType& type) {
  Tensor result(type);
  int64_t start = 0;
  for (const Tensor& part : parts) {
    write_part(result, part, {dim, start, 1});
    start += part.type().shape[dim];
  }
  return result;
}

Tensor gather(const op::Gather& op, const Tensors& operands, const TensorType& type) {
  const auto found = positions(op.from, operands[0].type().shape, type.shape, std::span(operands).subspan(1));
  Tensor result(type);
  const auto copy = element_copier(result, operands[0]);
  for (int64_t i = 0; i < std::ssize(found); ++i) copy(i, found[i]);
  return result;
}

Tensor search(const Tensor& sorted, const Tensor& queries) {
  const int64_t length = sorted.type().shape[1];
  Tensor counts(queries.type());
  for (int64_t i = 0, count = counts.type().elements(); i < count; ++i) {
    const auto* row = reinterpret_cast<const int64_t*>(sorted.data()) + i / counts.type().shape[1] * length;
    counts.set_integer(i, std::lower_bound(row, row + length, queries.integer(i)) - row);
  }
  return counts;
}

Tensor scatter(const op::Scatter& op, const Tensors& operands) {
  Tensor result = cloned(operands[0]);
  const Tensor& updates = operands[1];
  const auto found =
      positions(op.from, result.type().shape, updates.type().shape, std::span(operands).subspan(2));
  const std::optional<Tensor> mask = op.is_masked(operands.size())
                                         ? std::optional(broadcast(operands.back(), updates.type().shape))
                                         : std::nullopt;
  for (int64_t i = 0; i < std::ssize(found); ++i) {
    if (mask && mask->integer(i) == 0) continue;
    if (is_float(result.type().dtype)) {
      result.set_real(found[i], combined(op.combine, result.real(found[i]), updates.real(i)));
    } else {
      result.set_integer(found[i], combined(op.combine, result.integer(found[i]), updates.integer(i)));
    }
  }
  return result;
}

}  // namespace cutline::reference
