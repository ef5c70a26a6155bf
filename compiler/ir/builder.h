// Appends nodes to a graph and infers their types. Operands that do not fit give a UserError that says how;
// the caller adds which node it was lowering.
#pragma once

#include <span>
#include <utility>

#include "compiler/ir/graph.h"

namespace cutline {

// NumPy's rule.
Shape broadcast_shapes(const Shape& a, const Shape& b);

class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}

  Graph& graph() const { return graph_; }
  // By value: adding a node moves the graph's own copies.
  TensorType type(ValueId value) const { return graph_.type(value); }
  Shape shape(ValueId value) const { return graph_.type(value).shape; }
  DType dtype(ValueId value) const { return graph_.type(value).dtype; }
  int rank(ValueId value) const { return graph_.type(value).rank(); }

  // The nodes added from now on carry these.
  void set_origin(OriginId origin, Recompute recompute = Recompute::Free) {
    origin_ = origin;
    recompute_ = recompute;
  }

  // Whether the call that nodes are being added for differs at other sizes.
  bool varies() const { return origin_ != kNone && graph_.origins[origin_].varies != Varies::Nothing; }
  // These say whether a size of `value` follows from the call's sizes, where nothing else would tell.
  ValueId varying_along(int dim, ValueId value) { return with_size(value, dim, true); }
  ValueId fixed_along(int dim, ValueId value) { return with_size(value, dim, false); }

  // Row-major, unless `strides` are given.
  ValueId input(std::string name, TensorType type, Role role = Role::Data, Strides strides = {});

  // Any op, with the result types stated and unchecked.
  std::vector<ValueId> add(Op op, std::vector<ValueId> operands, std::vector<TensorType> results);
  ValueId add_one(Op op, std::vector<ValueId> operands, TensorType result);

  ValueId splat(Scalar value, TensorType type);
  // Numbers for elementwise operands: rank-0 splats of f64 and i64.
  ValueId real(double value) { return splat(value, {DType::F64, {}}); }
  ValueId integer(int64_t value) { return splat(value, {DType::I64, {}}); }
  ValueId iota(Shape shape);
  // Each element's position along `dim`, with size 1 in the other `rank` - 1 dimensions.
  ValueId iota_along(int dim, int64_t size, int rank);

  // These four return `value` itself if they would change nothing.
  ValueId reshape(ValueId value, Shape shape);
  ValueId permute(ValueId value, std::vector<int> order);
  ValueId broadcast(ValueId value, Shape shape);
  ValueId slice(ValueId value, int dim, int64_t start, int64_t size, int64_t step = 1);
  // Swaps the last two dimensions.
  ValueId transpose(ValueId value);
  ValueId alias(ValueId value, bool stops_gradient = false);
  ValueId restride(ValueId value, Shape shape, Strides strides, int64_t offset);

  // Computes in the arithmetic type of `dtype` and gives `dtype`, or bool for a comparison.
  ValueId map(Fn fn, std::vector<ValueId> operands, DType dtype);
  // The same, in the type of the first operand that is neither a rank-0 splat nor Select's condition.
  ValueId map(Fn fn, std::vector<ValueId> operands);
  // `value` itself if it has that type.
  ValueId convert(ValueId value, DType dtype);
  ValueId copy(ValueId value);
  ValueId random(int64_t stream, ValueId counter, DType dtype = DType::F32);
  ValueId check_index(ValueId index, int64_t size, bool wraps);
  ValueId concat(std::vector<ValueId> parts, int dim);
  ValueId insert(ValueId base, ValueId part, int dim, int64_t start, int64_t step = 1);
  ValueId gather(ValueId source, std::vector<int> from, std::span<const ValueId> indices, Shape shape);
  ValueId scatter(Combine combine, ValueId base, ValueId updates, std::vector<int> from,
                  std::span<const ValueId> indices);

  // The result has `dtype`, or by default the operand's type (i64 for ArgMin and ArgMax).
  ValueId reduce(Combine combine, ValueId value, std::vector<int> dims, std::optional<DType> dtype = {});
  std::pair<ValueId, ValueId> max_sum_exp(ValueId value, std::vector<int> dims);
  ValueId scan(Combine combine, ValueId value, int dim, std::optional<DType> dtype = {});

  // Batch dimensions broadcast.
  ValueId matmul(ValueId lhs, ValueId rhs, ValueId bias = kNone, std::optional<DType> dtype = {});

 private:
  ValueId with_size(ValueId value, int dim, bool is_varying);

  Graph& graph_;
  OriginId origin_ = kNone;
  Recompute recompute_ = Recompute::Free;
};

}  // namespace cutline
