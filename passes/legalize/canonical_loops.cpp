#include "passes/legalize/canonical_loops.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "compiler/ir/identity.h"
#include "compiler/ir/kernel_limits.h"
#include "compiler/ir/permutation.h"
#include "compiler/ir/rewriter.h"
#include "passes/cost/filling.h"

namespace cutline {
namespace {

// A longer chain of views is broken by a copy, which bounds the depth of a kernel's index expressions.
constexpr int kLongestViewChain = 64;

// How many rows make one partial result. Short runs keep the sum accurate and the device full, but each level
// writes partial results that the next reads again.
op::ColumnReduce column_level(Combine combine, int64_t rows, int64_t columns, bool is_first,
                              const Hardware& hardware) {
  if (rows <= kColumnRun || hardware.target == Target::Cpu) return {combine, std::min(rows, kColumnRun)};
  // Enough sums of eight lanes to fill the card twice. With 32 rows in each, a 16-bit norm's are 5% of its
  // traffic.
  const int64_t sums = 2 * 8 * hardware.resident_threads;
  const auto wanted = std::clamp<int64_t>(std::bit_floor<uint64_t>(sums / columns), 16, 4096);
  const bool has_rows_to_spare = columns <= 256 || rows >= 512 * kColumnRun;
  int64_t block = std::max(has_rows_to_spare ? kColumnRun : 32, ceil_div(rows, wanted));
  // Beside row sums, each partial result is the work of one block or cluster.
  const int64_t teams =
      ceil_div(2 * hardware.processors, ceil_div(columns, longest_resident_row(Target::Cuda, 8)));
  if (is_first && rows * columns >= kManyElements) block = std::clamp<int64_t>(rows / teams, 2, block);
  // Odd rows that lie this far apart start at the same place in a vector.
  const bool is_skewed = columns >= kShortestAlignedRow && rows >= 8 * block;
  return {combine, block, is_skewed ? 8 / std::gcd<int64_t>(8, columns) : 1};
}

// The length of the pieces into which to cut each row where rows alone would leave the device idle.
int64_t row_piece(int64_t rows, int64_t length, const Hardware& hardware) {
  const int64_t shortest = hardware.target == Target::Cpu ? 16384 : 4096;
  if (rows >= 2 * hardware.processors || (length <= 4 * shortest && !starves(rows * length, rows, hardware)))
    return length;
  const int64_t wanted = round_up(std::max(shortest, ceil_div(length * rows, 16 * hardware.processors)), 16);
  // A piece that divides the row needs no padding, and so can fuse with whatever makes the row.
  for (int64_t pieces = std::max<int64_t>(2, length / wanted); pieces <= 2 * length / wanted; ++pieces) {
    if (length % (pieces * 16) == 0 && !starves(rows * length, rows * pieces, hardware))
      return length / pieces;
  }
  return wanted;
}

class LoopCanonicalizer {
 public:
  LoopCanonicalizer(const Graph& graph, const Hardware& hardware)
      : old_(graph), hardware_(hardware), rewriter_(graph) {}

  Graph run() {
    const std::vector<int> depths = view_depths(old_);
    for (const Node& node : old_.nodes) {
      rewriter_.at(node);
      const std::vector<ValueId> results = rewritten(node);
      if (results.empty()) rewriter_.keep(node);
      for (size_t i = 0; i < results.size(); ++i) rewriter_.replace(node.results[i], results[i]);
      if (node.kind() == OpKind::View && depths[node.result()] % kLongestViewChain == 0)
        rewriter_.replace(node.result(), b_.copy(rewriter_[node.result()]));
    }
    return rewriter_.finish();
  }

 private:
  bool is_empty(ValueId old) const { return old_.type(old).elements() == 0; }

  // The node's new results, or nothing to keep it as it is.
  std::vector<ValueId> rewritten(const Node& node) {
    if (node.kind() == OpKind::Generator || node.kind() == OpKind::View || node.is_opaque()) return {};
    if (std::ranges::all_of(node.results, [&](ValueId result) { return is_empty(result); })) {
      std::vector<ValueId> results;
      results.reserve(node.results.size());
      for (const ValueId result : node.results) results.push_back(filled(int64_t{0}, old_.type(result)));
      return results;
    }
    const TensorType& type = old_.type(node.result());
    if (const auto* reduce = node.as<op::Reduce>()) {
      return reduced(reduce->combine, rewriter_[node.operands[0]], reduce->dims, type);
    }
    if (const auto* scan = node.as<op::Scan>()) return {scanned(*scan, rewriter_.operands_of(node), type)};
    if (node.as<op::Scatter>() && is_empty(node.operands[1])) return {b_.copy(rewriter_[node.operands[0]])};
    if (const auto* concat = node.as<op::Concat>(); concat && node.operands.size() > kMostConcatParts) {
      return {concat_tree(rewriter_.operands_of(node), concat->dim)};
    }
    if (node.is_matmul()) return simpler_matmul(node, type);
    return {};
  }

  // A copy, since a value that had storage must keep it: the cut may be told to save it.
  ValueId filled(Scalar value, const TensorType& type) { return b_.copy(b_.splat(value, type)); }

  std::vector<ValueId> simpler_matmul(const Node& node, const TensorType& type) {
    const std::vector<ValueId> operands = rewriter_.operands_of(node);
    const bool has_bias = operands.size() > 2;
    if (is_empty(node.operands[0])) {
      return {has_bias ? b_.copy(b_.broadcast(operands[2], type.shape)) : filled(int64_t{0}, type)};
    }
    const bool batched = element_count(std::span(type.shape).first(type.rank() - 2)) > 1;
    if (!has_bias || !batched) return {};
    const ValueId product = b_.matmul(operands[0], operands[1], kNone, arithmetic_type(type.dtype));
    return {b_.map(Fn::Add, {product, operands[2]}, type.dtype)};
  }

  ValueId concat_tree(std::vector<ValueId> parts, int dim) {
    while (parts.size() > 1) {
      std::vector<ValueId> joined;
      for (size_t first = 0; first < parts.size(); first += kMostConcatParts) {
        const size_t last = std::min<size_t>(parts.size(), first + kMostConcatParts);
        joined.push_back(b_.concat({parts.begin() + first, parts.begin() + last}, dim));
      }
      parts = std::move(joined);
    }
    return parts[0];
  }

  // `dims`, and then the other dimensions; or the others first.
  static std::vector<int> order_with(const std::vector<int>& dims, int rank, bool first) {
    std::vector<int> order;
    for (int dim = 0; dim < rank; ++dim) {
      if (!std::ranges::binary_search(dims, dim)) order.push_back(dim);
    }
    order.insert(first ? order.begin() : order.end(), dims.begin(), dims.end());
    return order;
  }

  ValueId scanned(const op::Scan& scan, std::vector<ValueId> operands, const TensorType& type) {
    const std::vector<int> order = order_with({scan.dim}, type.rank(), true);
    Shape permuted;
    for (const int dim : order) permuted.push_back(type.shape[dim]);
    const Shape matrix{permuted[0], type.elements() / permuted[0]};
    for (ValueId& operand : operands) operand = b_.reshape(b_.permute(operand, order), matrix);
    const ValueId running = b_.add_one(op::Scan{scan.combine, 0}, std::move(operands), {type.dtype, matrix});
    return b_.permute(b_.reshape(running, permuted), inverse_of(order));
  }

  std::vector<ValueId> reduced(Combine combine, ValueId value, const std::vector<int>& dims,
                               const TensorType& type) {
    const Shape shape = b_.shape(value);
    const int64_t results = type.elements(), length = element_count(shape) / results;
    if (combine == Combine::ArgMin || combine == Combine::ArgMax)
      return {first_extreme(combine, value, dims, type)};
    if (combine == Combine::MaxSumExp) return max_sum_exp(value, dims, type);
    if (length == 0) return {filled(identity_of(combine, type.dtype), type)};
    if (length == 1) return {b_.map(Fn::Convert, {value}, type.dtype)};

    // Neighbouring threads or lanes should read neighbouring elements, and a few cannot share a short row.
    int innermost = static_cast<int>(shape.size()) - 1;
    while (shape[innermost] == 1) --innermost;
    const bool by_columns =
        !std::ranges::binary_search(dims, innermost) || (length < kShortestSummedRow && results >= 64);
    const ValueId permuted = b_.permute(value, order_with(dims, type.rank(), by_columns));
    const ValueId total = by_columns
                              ? down_columns(combine, b_.reshape(permuted, {length, results}), type.dtype)
                              : along_rows(combine, b_.reshape(permuted, {results, length}), type.dtype);
    return {b_.reshape(total, type.shape)};
  }

  std::vector<ValueId> max_sum_exp(ValueId value, const std::vector<int>& dims, const TensorType& type) {
    const int64_t results = type.elements(), length = b_.type(value).elements() / results;
    if (length == 0) return {filled(identity_of(Combine::Max, type.dtype), type), filled(0.0, type)};
    if (length == 1) return {b_.copy(value), b_.map(Fn::Exp, {b_.map(Fn::Sub, {value, value}, type.dtype)})};
    const ValueId rows =
        b_.reshape(b_.permute(value, order_with(dims, type.rank(), false)), {results, length});
    const bool is_split = starves(results * length, results, hardware_);
    const int64_t piece = is_split ? row_piece(results, length, hardware_) : length;
    const auto [max, sum] = piece < length ? max_sum_exp_in_pieces(rows, piece) : b_.max_sum_exp(rows, {1});
    return {b_.reshape(max, type.shape), b_.reshape(sum, type.shape)};
  }

  std::pair<ValueId, ValueId> max_sum_exp_in_pieces(ValueId matrix, int64_t piece) {
    const auto [dtype, shape] = b_.type(matrix);
    const int64_t rows = shape[0], pieces = ceil_div(shape[1], piece);
    const Scalar lowest = identity_of(Combine::Max, dtype);
    if (shape[1] % piece != 0)
      matrix = b_.insert(b_.splat(lowest, {dtype, {rows, pieces * piece}}), matrix, 1, 0);
    auto [maxima, sums] = b_.max_sum_exp(b_.reshape(matrix, {rows * pieces, piece}), {1});
    maxima = b_.reshape(maxima, {rows, pieces});
    const ValueId max = b_.reduce(Combine::Max, maxima, {1});
    // A piece of nothing but -inf has NaN for its sum, and adds nothing unless the whole row is so.
    const ValueId is_empty = b_.map(Fn::Eq, {maxima, b_.splat(lowest, {dtype, {}})});
    sums = b_.map(Fn::Select, {is_empty, b_.real(0), b_.reshape(sums, {rows, pieces})});
    const ValueId scales = b_.map(Fn::Exp, {b_.map(Fn::Sub, {maxima, max})});
    return {max, b_.reduce(Combine::Sum, b_.map(Fn::Mul, {sums, scales}), {1})};
  }

  // The least position at which the extreme, or a NaN, stands.
  ValueId first_extreme(Combine combine, ValueId value, const std::vector<int>& dims,
                        const TensorType& type) {
    const DType dtype = b_.dtype(value);
    const int64_t length = b_.shape(value)[dims[0]];
    const Combine extreme = combine == Combine::ArgMin ? Combine::Min : Combine::Max;
    ValueId hit = b_.map(Fn::Eq, {value, reduced(extreme, value, dims, {dtype, type.shape})[0]}, dtype);
    if (is_float(dtype)) hit = b_.map(Fn::Or, {hit, b_.map(Fn::Ne, {value, value}, dtype)}, DType::Bool);
    const ValueId positions = b_.map(
        Fn::Select, {hit, b_.iota_along(dims[0], length, type.rank()), b_.integer(length)}, DType::I64);
    return reduced(Combine::Min, positions, dims, type)[0];
  }

  // Eager's CPU sums run in cascades, which chains of f32 do not match.
  bool adds_in_f64(Combine combine, DType dtype) const {
    return hardware_.target == Target::Cpu && combine == Combine::Sum && dtype == DType::F32;
  }

  ValueId down_columns(Combine combine, ValueId matrix, DType dtype) {
    const int64_t length = b_.shape(matrix)[0], columns = b_.shape(matrix)[1];
    for (int64_t rows = length; rows > 1;) {
      const op::ColumnReduce level = column_level(combine, rows, columns, rows == length, hardware_);
      // The first level is a cascade itself, and f64 would slow the kernel that holds it.
      const bool is_wide = adds_in_f64(combine, dtype) && rows < length;
      rows = level.partials(rows);
      const DType result = is_wide ? DType::F64 : rows > 1 ? arithmetic_type(dtype) : dtype;
      matrix = b_.add_one(level, {matrix}, {result, {rows, columns}});
    }
    return b_.convert(matrix, dtype);
  }

  ValueId along_rows(Combine combine, ValueId matrix, DType dtype) {
    const int64_t rows = b_.shape(matrix)[0], length = b_.shape(matrix)[1];
    // A CPU's lane adds in one chain, and f64 has no wider type to do that in.
    constexpr int64_t kLongestF64Piece = 1024;
    const bool is_long_chain = hardware_.target == Target::Cpu && dtype == DType::F64 &&
                               combine == Combine::Sum && length > 2 * kLongestF64Piece;
    const int64_t piece = is_long_chain ? kLongestF64Piece : row_piece(rows, length, hardware_);
    const int64_t pieces = ceil_div(length, piece);
    if (pieces == 1) return b_.reduce(combine, matrix, {1}, dtype);
    const DType partial = arithmetic_type(dtype);
    if (length % piece != 0) {
      const ValueId padding = b_.splat(identity_of(combine, partial), {partial, {rows, pieces * piece}});
      matrix = b_.insert(padding, b_.convert(matrix, partial), 1, 0);
    }
    const bool is_wide = adds_in_f64(combine, dtype);
    matrix =
        b_.reduce(combine, b_.reshape(matrix, {rows * pieces, piece}), {1}, is_wide ? DType::F64 : partial);
    matrix = b_.reduce(combine, b_.reshape(matrix, {rows, pieces}), {1}, is_wide ? DType::F64 : dtype);
    return b_.convert(matrix, dtype);
  }

  const Graph& old_;
  Hardware hardware_;
  Rewriter rewriter_;
  Builder& b_ = rewriter_.builder();
};

}  // namespace

Graph canonicalize_loops(const Graph& graph, const Hardware& hardware) {
  return LoopCanonicalizer(graph, hardware).run();
}

}  // namespace cutline
