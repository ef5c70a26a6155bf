#include "passes/rewrite/chunk/rows.h"

#include <algorithm>
#include <ranges>
#include <span>

#include "compiler/ir/library_calls.h"

namespace cutline::chunk {
namespace {

int64_t product(const Shape& shape, int first, int last) {
  return element_count(std::span(shape).subspan(first, last - first));
}

Piece cut_at(const Shape& shape, int first, const Window& window) {
  return {shape, Rows{product(shape, 0, first), window}};
}

// The rows that a slice of one of the row dimensions leaves.
std::optional<Window> sliced_window(const Shape& whole, const Rows& rows, const op::Slice& slice,
                                    int64_t count) {
  const std::optional<RowDims> dims = locate(whole, rows);
  if (!dims || !dims->contains(slice.dim) || !rows.window.is_all() || slice.step <= 0) return std::nullopt;
  if (count == whole[slice.dim]) return std::nullopt;
  return Window{.outer = product(whole, dims->first, slice.dim),
                .size = whole[slice.dim],
                .inner = product(whole, slice.dim + 1, dims->last),
                .start = slice.start,
                .count = count,
                .step = slice.step};
}

using Pieces = std::optional<std::vector<Piece>>;

// Gives the pieces of a node's operands that some rows of its result need.
class OperandPieces {
 public:
  OperandPieces(const Graph& graph, const Node& node, const Rows& rows, RowDims dims)
      : graph_(graph), node_(node), result_(graph.type(node.result()).shape), rows_(rows), dims_(dims) {}

  Pieces operator()(const op::Elementwise&) const { return broadcasting(); }
  Pieces operator()(const op::Broadcast&) const { return broadcasting(); }
  Pieces operator()(const op::Random&) const { return alike(); }
  Pieces operator()(const op::Alias&) const { return alike(); }
  // Padding must not fail the step.
  Pieces operator()(const op::CheckIndex&) const { return rows_.window.is_all() ? alike() : std::nullopt; }

  Pieces operator()(const op::Reshape&) const {
    if (!locate(in(0), rows_)) return std::nullopt;
    return {{{in(0), rows_}}};
  }

  Pieces operator()(const op::Permute& permute) const {
    const int first = permute.order[dims_.first];
    for (int dim = dims_.first; dim < dims_.last; ++dim) {
      if (permute.order[dim] != first + dim - dims_.first) return std::nullopt;
    }
    return {{cut_at(in(0), first, rows_.window)}};
  }

  Pieces operator()(const op::Slice& slice) const {
    const Rows all{rows_.before, Window::all(rows_.window.loop_rows())};
    if (sliced_window(in(0), all, slice, result_[slice.dim]) == rows_.window) return {{{in(0), all}}};
    return along(slice.dim);
  }

  Pieces operator()(const op::Insert& insert) const {
    if (!dims_.contains(insert.dim)) return along(insert.dim);
    const std::optional<Window> window =
        sliced_window(result_, rows_, {insert.dim, insert.start, insert.step}, in(1)[insert.dim]);
    if (!window || !locate(in(1), {rows_.before, *window})) return std::nullopt;
    return {{{in(0), rows_}, {in(1), Rows{rows_.before, *window}}}};
  }

  Pieces operator()(const op::Reduce& reduce) const {
    return std::ranges::any_of(reduce.dims, [&](int dim) { return dims_.contains(dim); }) ? std::nullopt
                                                                                          : alike();
  }

  Pieces operator()(const op::Gather& gather) const {
    std::vector<Piece> pieces{{in(0), std::nullopt}};
    if (std::ranges::any_of(gather.from, [&](int dim) { return dims_.contains(dim); })) {
      const auto first = static_cast<int>(std::ranges::find(gather.from, dims_.first) - gather.from.begin());
      const RowDims source{first, first + dims_.last - dims_.first};
      if (!follows(gather.from, in(0), source, result_, dims_)) return std::nullopt;
      pieces[0] = cut_at(in(0), first, rows_.window);
    }
    for (size_t i = 1; i < node_.operands.size(); ++i) pieces.push_back(broadcast_to(in(i), result_, dims_));
    return pieces;
  }

  Pieces operator()(const op::Scatter& scatter) const {
    const int first = scatter.from[dims_.first];
    const RowDims updates{first, first + dims_.last - dims_.first};
    if (first == op::kIndexed || !follows(scatter.from, result_, dims_, in(1), updates)) return std::nullopt;
    std::vector<Piece> pieces{{in(0), rows_}};
    for (size_t i = 1; i < node_.operands.size(); ++i) pieces.push_back(broadcast_to(in(i), in(1), updates));
    return pieces;
  }

  // An operand has all the dimensions of the rows, side by side, or none of them.
  Pieces operator()(const op::LibraryCall& call) const {
    const SplitDims operands = info_of(call.routine).split_dims(graph_, node_);
    if (operands.empty()) return std::nullopt;
    const auto row_dims = std::views::iota(dims_.first, dims_.last);
    std::vector<Piece> pieces;
    pieces.reserve(operands.size());
    for (const std::vector<int>& dims : operands) {
      const Shape& shape = in(pieces.size());
      const auto found = std::ranges::search(dims, row_dims);
      if (found.empty() && std::ranges::find_first_of(dims, row_dims) != dims.end()) return std::nullopt;
      pieces.push_back(found.empty()
                           ? Piece{shape, std::nullopt}
                           : cut_at(shape, static_cast<int>(found.begin() - dims.begin()), rows_.window));
    }
    return pieces;
  }

  template <typename Other>
  Pieces operator()(const Other& op) const {
    if constexpr (Other::kInfo.traits & ActsAlongDim) return along(op.dim);
    return std::nullopt;
  }

 private:
  const Shape& in(size_t operand) const { return graph_.type(node_.operands[operand]).shape; }

  Pieces alike() const {
    std::vector<Piece> pieces(node_.operands.size());
    for (size_t i = 0; i < pieces.size(); ++i) pieces[i] = cut_at(in(i), dims_.first, rows_.window);
    return pieces;
  }

  Pieces along(int dim) const { return dims_.contains(dim) ? std::nullopt : alike(); }

  Pieces broadcasting() const {
    std::vector<Piece> pieces(node_.operands.size());
    for (size_t i = 0; i < pieces.size(); ++i) pieces[i] = broadcast_to(in(i), result_, dims_);
    return pieces;
  }

  Piece broadcast_to(Shape shape, const Shape& full, RowDims dims) const {
    if (shape.size() + dims.last <= full.size()) return {std::move(shape), std::nullopt};
    shape.insert(shape.begin(), full.size() - shape.size(), 1);
    if (product(shape, dims.first, dims.last) == 1) return {dims.in_body(std::move(shape), 1), std::nullopt};
    std::copy(full.begin() + dims.first, full.begin() + dims.last, shape.begin() + dims.first);
    return cut_at(shape, dims.first, rows_.window);
  }

  // Whether each row of `walked` indexes into the same row of `table`, and only there.
  static bool follows(const std::vector<int>& from, const Shape& table, RowDims table_rows,
                      const Shape& walked, RowDims walked_rows) {
    if (table_rows.last > std::ssize(table)) return false;
    for (int dim = 0; dim < std::ssize(table); ++dim) {
      const bool holds = table_rows.contains(dim) ? from[dim] == walked_rows.first + dim - table_rows.first &&
                                                        table[dim] == walked[from[dim]]
                                                  : !walked_rows.contains(from[dim]);
      if (!holds) return false;
    }
    return true;
  }

  const Graph& graph_;
  const Node& node_;
  const Shape& result_;
  const Rows& rows_;
  RowDims dims_;
};

std::optional<Split> reduction_across_rows(const TensorType& operand, const TensorType& result,
                                           const op::Reduce& reduce, const Rows& rows, RowDims dims) {
  Shape each_row = operand.shape;
  for (const int dim : reduce.dims) {
    if (!dims.contains(dim)) each_row[dim] = 1;
  }
  const std::vector<Piece> operands{{operand.shape, rows}};
  if (each_row != operand.shape && reduce.combine <= Combine::Max)
    return Split{Flow::Partial, each_row, {product(each_row, 0, dims.first), rows.window}, operands};
  if (reduce.combine != Combine::Sum || !is_float(result.dtype)) return std::nullopt;
  if (product(result.shape, dims.first, dims.last) != 1) return std::nullopt;
  return Split{Flow::Summed, operand.shape, rows, operands};
}

// Every operand must have the summed dimension, or each chunk would add it in again.
std::optional<Split> sum_across_rows(const Graph& graph, const Node& call, size_t operand, const Rows& rows,
                                     RowDims dims) {
  const SplitDims operands = routine_of(call)->split_dims(graph, call);
  if (operands.empty() || !is_float(graph.type(call.result()).dtype)) return std::nullopt;
  if (dims.last != dims.first + 1 || operands[operand][dims.first] != kSummed) return std::nullopt;
  std::vector<Piece> pieces;
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto summed = std::ranges::find(operands[i], kSummed);
    if (summed == operands[i].end()) return std::nullopt;
    const auto dim = static_cast<int>(summed - operands[i].begin());
    pieces.push_back(cut_at(graph.type(call.operands[i]).shape, dim, rows.window));
  }
  return Split{Flow::Summed, pieces[0].shape, *pieces[0].rows, pieces};
}

}  // namespace

Shape RowDims::in_body(Shape shape, int64_t height) const {
  shape.erase(shape.begin() + first + 1, shape.begin() + last);
  shape[first] = height;
  return shape;
}

std::optional<RowDims> locate(const Shape& shape, const Rows& rows) {
  if (rows.window.rows() < 2 || element_count(shape) == 0) return std::nullopt;
  const int rank = static_cast<int>(shape.size());
  RowDims dims;
  int64_t before = 1, count = 1;
  while (dims.first < rank && (before < rows.before || shape[dims.first] == 1)) before *= shape[dims.first++];
  for (dims.last = dims.first; dims.last < rank && count < rows.window.rows();) count *= shape[dims.last++];
  if (before != rows.before || count != rows.window.rows()) return std::nullopt;
  return dims;
}

std::optional<Split> split_by_result(const Graph& graph, const Node& node, const Rows& rows) {
  const auto is_empty = [&](ValueId value) { return graph.type(value).elements() == 0; };
  if (node.results.empty() || std::ranges::any_of(node.operands, is_empty)) return std::nullopt;
  const Shape& shape = graph.type(node.result()).shape;
  const std::optional<RowDims> dims = locate(shape, rows);
  Pieces pieces = dims ? std::visit(OperandPieces(graph, node, rows, *dims), node.op) : std::nullopt;
  if (!pieces) return std::nullopt;
  return Split{Flow::ByRows, shape, rows, *std::move(pieces)};
}

// Tries each place where the result's rows could lie, so that an op's rule is written in one direction only.
std::optional<Split> split_by_operand(const Graph& graph, const Node& node, size_t operand,
                                      const Rows& rows) {
  const TensorType& type = graph.type(node.operands[operand]);
  const std::optional<RowDims> dims = locate(type.shape, rows);
  if (!dims || node.results.empty()) return std::nullopt;
  const TensorType& result = graph.type(node.result());

  std::vector<Window> windows{rows.window};
  if (node.as<op::Insert>()) windows.push_back(Window::all(rows.window.loop_rows()));
  if (const auto* slice = node.as<op::Slice>()) {
    if (const auto window = sliced_window(type.shape, rows, *slice, result.shape[slice->dim]))
      windows = {*window};
  }
  for (const Window& window : windows) {
    for (int first = 0; first < result.rank(); ++first) {
      std::optional<Split> split = split_by_result(graph, node, {product(result.shape, 0, first), window});
      const Piece* piece = split ? &split->operands[operand] : nullptr;
      if (piece && piece->rows == rows && element_count(piece->shape) == type.elements()) return split;
    }
  }
  if (const auto* reduce = node.as<op::Reduce>())
    return reduction_across_rows(type, result, *reduce, rows, *dims);
  return routine_of(node) ? sum_across_rows(graph, node, operand, rows, *dims) : std::nullopt;
}

}  // namespace cutline::chunk
