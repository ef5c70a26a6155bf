#include "compiler/ir/library_calls.h"

#include <algorithm>
#include <numeric>

namespace cutline {
namespace {

// ([batch..., M, K], [batch..., K, N], optional bias [N]) to [batch..., M, N]. The operands have one type and
// the same batch shape. The result and the bias have that type, or f32 for 16-bit operands.
namespace matmul {

constexpr OperandLayout kLayouts[] = {OperandLayout::Matrices, OperandLayout::Matrices,
                                      OperandLayout::RowMajor};

const char* broken_contract(const Graph& graph, const Node& node) {
  if (node.operands.size() < 2 || node.operands.size() > 3 || node.results.size() != 1)
    return "the number of operands or results is wrong";
  if (*node.as<op::LibraryCall>() != op::LibraryCall{Routine::Matmul}) return "a matmul has no attributes";
  const TensorType &lhs = graph.type(node.operands[0]), &rhs = graph.type(node.operands[1]);
  const TensorType& product = graph.type(node.result());
  const int rank = product.rank();
  const auto has_batch = [&](const TensorType& type) {
    return type.rank() == rank && std::equal(type.shape.begin(), type.shape.end() - 2, product.shape.begin());
  };
  if (rank < 2 || !has_batch(lhs) || !has_batch(rhs) || lhs.shape[rank - 2] != product.shape[rank - 2] ||
      lhs.shape.back() != rhs.shape[rank - 2] || rhs.shape.back() != product.shape.back())
    return "the matrices' shapes do not fit";
  const auto is_result_type = [&](DType dtype) {
    return dtype == lhs.dtype || dtype == arithmetic_type(lhs.dtype);
  };
  if (rhs.dtype != lhs.dtype || !is_result_type(product.dtype)) return "the matrices' types do not fit";
  if (node.operands.size() == 2) return nullptr;
  const TensorType& bias = graph.type(node.operands[2]);
  const bool fits = bias.shape == Shape{product.shape.back()} && is_result_type(bias.dtype);
  return fits ? nullptr : "a bias has one element for each column, in the matrices' type";
}

int64_t flops(const Graph& graph, const Node& node) {
  return capped_product(2 * graph.type(node.result()).elements(), graph.type(node.operands[0]).shape.back());
}

int64_t workspace_bytes(const Graph& graph, const Node& node, const Strides& result, Target target) {
  const TensorType& lhs = graph.type(node.operands[0]);
  const Shape& shape = graph.type(node.result()).shape;
  MatmulSize size{.rows = shape[shape.size() - 2],
                  .columns = shape.back(),
                  .depth = lhs.shape.back(),
                  .operands = lhs.dtype,
                  .batch = element_count(std::span(shape).first(shape.size() - 2))};
  // A result that is wanted by columns is made transposed.
  if (size.columns > 1 && result.back() != 1) std::swap(size.rows, size.columns);
  return matmul_workspace_bytes(target, size);
}

SplitDims split_dims(const Graph& graph, const Node& node) {
  const int last = graph.type(node.result()).rank() - 1;
  std::vector<int> dims(last + 1);
  std::iota(dims.begin(), dims.end(), 0);
  SplitDims operands{dims, dims, {last}};
  operands[0][last] = operands[1][last - 1] = kSummed;
  operands.resize(node.operands.size());
  return operands;
}

}  // namespace matmul

// An op that the framework runs. Its operands are the call's tensors, in order of mention, and its origin
// holds its FLOPs.
namespace external {

constexpr OperandLayout kLayouts[] = {OperandLayout::AnyStrides};

const char* broken_contract(const Graph& /*graph*/, const Node& node) {
  const size_t stated = node.as<op::LibraryCall>()->result_strides.size();
  return stated == 0 || stated == node.results.size() ? nullptr : "each result needs its strides";
}

}  // namespace external

constexpr RoutineInfo kRoutines[] = {
    {.name = "matmul",
     .layouts = matmul::kLayouts,
     .is_opaque = false,
     .broken_contract = matmul::broken_contract,
     .flops = matmul::flops,
     .workspace_bytes = matmul::workspace_bytes,
     .split_dims = matmul::split_dims},
    {.name = "external",
     .layouts = external::kLayouts,
     .is_opaque = true,
     .broken_contract = external::broken_contract,
     .flops = [](const Graph&, const Node&) { return int64_t{0}; },
     .workspace_bytes = [](const Graph&, const Node&, const Strides&, Target) { return int64_t{0}; },
     .split_dims = [](const Graph&, const Node&) { return SplitDims{}; }},
};

}  // namespace

const RoutineInfo& info_of(Routine routine) { return kRoutines[static_cast<int>(routine)]; }

std::span<const RoutineInfo> routines() { return kRoutines; }

const RoutineInfo* routine_of(const Node& node) {
  const auto* call = node.as<op::LibraryCall>();
  return call ? &info_of(call->routine) : nullptr;
}

bool Node::is_opaque() const { return as<op::LibraryCall>() && routine_of(*this)->is_opaque; }

}  // namespace cutline
