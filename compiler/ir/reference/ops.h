// The primitive ops on whole tensors in host memory: the parts of the reference interpreter. Each takes its
// operands as op.h lists them, and changes none unless it says so.
#pragma once

#include <vector>

#include "compiler/ir/op.h"
#include "runtime/tensor.h"

namespace cutline::reference {

using Tensors = std::vector<Tensor>;

// elementwise.cpp

Tensor splat(Scalar value, const TensorType& type);
Tensor iota(const Shape& shape);
Tensor converted(const Tensor& tensor, DType dtype);
Tensor elementwise(const op::Elementwise& op, const Tensors& operands, const TensorType& type);
float uniform(uint64_t seed, int64_t stream, int64_t counter);
Tensor random(uint64_t seed, int64_t stream, const Tensor& counters, DType dtype);
Tensor checked_index(const op::CheckIndex& op, const Tensor& index, std::string_view node_name);

// Sum, Product, Min, Max or Replace. Integers wrap.
double combined(Combine combine, double so_far, double next);
int64_t combined(Combine combine, int64_t so_far, int64_t next);

// movement.cpp

Tensor reshaped(const Tensor& tensor, const Shape& shape);
Tensor permuted(const Tensor& tensor, const std::vector<int>& order);
Tensor broadcast(const Tensor& tensor, const Shape& shape);
Tensor sliced(const Tensor& tensor, const op::Slice& slice, int64_t size);
Tensor restrided(const Tensor& tensor, const Shape& shape, const op::Restride& restride);
Tensor concat(const Tensors& parts, int dim, const TensorType& type);
Tensor inserted(const Tensor& base, const Tensor& part, const op::Insert& place);
// Changes `base`.
void write_part(Tensor& base, const Tensor& part, const op::Insert& place);
Tensor gather(const op::Gather& op, const Tensors& operands, const TensorType& type);
Tensor search(const Tensor& sorted, const Tensor& queries);
Tensor scatter(const op::Scatter& op, const Tensors& operands);

// reductions.cpp

Tensors reduce(const op::Reduce& op, const Tensor& operand, const TensorType& type);
Tensors column_reduce(const op::ColumnReduce& op, const Tensor& operand, const TensorType& type);
Tensor scan(const op::Scan& op, const Tensors& operands, DType dtype);

// matrices.cpp

Tensor matmul(const Tensors& operands, const TensorType& type);
Tensors attention(const op::AttentionOptions& options, uint64_t seed, const Tensors& operands,
                  const std::vector<TensorType>& types);
Tensors attention_backward(const op::AttentionOptions& options, uint64_t seed, const Tensors& operands,
                           const std::vector<TensorType>& types);

}  // namespace cutline::reference
