#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/ir/reference/ops.h"

namespace cutline::reference {
namespace {

// Floats are worked on as double and the rest as int64_t.
template <typename T>
T read(const Tensor& tensor, int64_t index) {
  if constexpr (std::is_same_v<T, double>)
    return tensor.real(index);
  else
    return tensor.integer(index);
}

template <typename T>
DType wide_type() {
  return std::is_same_v<T, double> ? DType::F64 : DType::I64;
}

void write(Tensor& tensor, int64_t index, double value) { tensor.set_real(index, value); }
void write(Tensor& tensor, int64_t index, int64_t value) { tensor.set_integer(index, value); }

template <typename T>
T identity_of(Combine combine, DType dtype) {
  if (combine == Combine::Sum || combine == Combine::Product) return combine == Combine::Product;
  const bool highest = combine == Combine::Min;
  if constexpr (std::is_same_v<T, double>) {
    return highest ? INFINITY : -INFINITY;
  } else {
    if (dtype == DType::Bool || dtype == DType::U8) return highest ? 255 : 0;
    const int64_t most = std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(dtype));
    return highest ? most : ~most;
  }
}

// The operand with `dims` moved to the end, so that each result comes from `length` consecutive elements.
struct Rows {
  Tensor elements;
  int64_t length = 1;
};

Rows rows_of(const Tensor& operand, const std::vector<int>& dims) {
  Rows rows;
  std::vector<int> order;
  for (int dim = 0; dim < operand.type().rank(); ++dim) {
    if (std::ranges::find(dims, dim) == dims.end()) order.push_back(dim);
  }
  for (const int dim : dims) {
    order.push_back(dim);
    rows.length *= operand.type().shape[dim];
  }
  rows.elements = permuted(operand, order);
  return rows;
}

template <typename T>
Tensor fold(Combine combine, const Rows& rows, const TensorType& type) {
  Tensor result(type);
  for (int64_t row = 0, count = type.elements(); row < count; ++row) {
    T total = identity_of<T>(combine, type.dtype);
    for (int64_t i = 0; i < rows.length; ++i)
      total = combined(combine, total, read<T>(rows.elements, row * rows.length + i));
    write(result, row, total);
  }
  return result;
}

template <typename T>
Tensor position_of_extreme(Combine combine, const Rows& rows, const TensorType& type) {
  Tensor result(type);
  for (int64_t row = 0, count = type.elements(); row < count; ++row) {
    int64_t best = 0;
    for (int64_t i = 1; i < rows.length; ++i) {
      const T held = read<T>(rows.elements, row * rows.length + best),
              next = read<T>(rows.elements, row * rows.length + i);
      if (std::isnan(held)) break;
      if (std::isnan(next) || (combine == Combine::ArgMax ? next > held : next < held)) best = i;
    }
    result.set_integer(row, best);
  }
  return result;
}

Tensors max_sum_exp(const Rows& rows, const TensorType& type) {
  const Tensor most = fold<double>(Combine::Max, rows, type);
  Tensor sums(type);
  for (int64_t row = 0, count = type.elements(); row < count; ++row) {
    double total = 0;
    for (int64_t i = 0; i < rows.length; ++i)
      total += std::exp(rows.elements.real(row * rows.length + i) - most.real(row));
    sums.set_real(row, total);
  }
  return {most, sums};
}

template <typename T>
Tensor running(const op::Scan& op, const Tensors& operands, DType dtype) {
  const Tensor operand = converted(operands[0], arithmetic_type(dtype));
  const Shape& shape = operand.type().shape;
  const int64_t stride = row_major_strides(shape)[op.dim];
  Tensor totals({wide_type<T>(), shape});
  for (int64_t i = 0, count = element_count(shape); i < count; ++i) {
    const bool first = i / stride % shape[op.dim] == 0 || (operands.size() > 1 && operands[1].integer(i));
    const T before = first ? identity_of<T>(op.combine, dtype) : read<T>(totals, i - stride);
    write(totals, i, combined(op.combine, before, read<T>(operand, i)));
  }
  return converted(totals, dtype);
}

}  // namespace

Tensors reduce(const op::Reduce& op, const Tensor& operand, const TensorType& type) {
  if (op.combine == Combine::ArgMin || op.combine == Combine::ArgMax) {
    const auto find =
        is_float(operand.type().dtype) ? position_of_extreme<double> : position_of_extreme<int64_t>;
    return {find(op.combine, rows_of(operand, op.dims), type)};
  }
  const Rows rows = rows_of(converted(operand, arithmetic_type(type.dtype)), op.dims);
  if (op.combine == Combine::MaxSumExp) return max_sum_exp(rows, type);
  return {(is_float(type.dtype) ? fold<double> : fold<int64_t>)(op.combine, rows, type)};
}

Tensors column_reduce(const op::ColumnReduce& op, const Tensor& operand, const TensorType& type) {
  Tensors results{Tensor(type)};
  if (op.combine == Combine::MaxSumExp) results.emplace_back(type);
  for (int64_t row = 0; row < type.shape[0]; ++row) {
    const int64_t start = row / op.stride * op.stride * op.block + row % op.stride;
    const int64_t length = std::min(op.block, ceil_div(operand.type().shape[0] - start, op.stride));
    const Tensor block = sliced(operand, {0, start, op.stride}, length);
    const Tensors parts = reduce({op.combine, {0}}, block, {type.dtype, {1, type.shape[1]}});
    for (size_t i = 0; i < parts.size(); ++i) write_part(results[i], parts[i], {0, row, 1});
  }
  return results;
}

Tensor scan(const op::Scan& op, const Tensors& operands, DType dtype) {
  return (is_float(dtype) ? running<double> : running<int64_t>)(op, operands, dtype);
}

}  // namespace cutline::reference
