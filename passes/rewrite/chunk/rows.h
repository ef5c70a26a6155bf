// Where a tensor's rows lie, and how each op passes them on. A node that has a Split can run on any run of
// rows by itself.
#pragma once

#include <optional>

#include "compiler/ir/graph.h"

namespace cutline::chunk {

// The rows of a loop that a tensor has: seen as [outer, size, inner], a slice of the middle dimension. So
// logits[:, :-1] of [32, 1024, V] is {32, 1024, 1, 0, 1023, 1}. A loop computes the other rows too, from
// padding, and drops them.
struct Window {
  int64_t outer = 1, size = 0, inner = 1;
  int64_t start = 0, count = 0, step = 1;

  static Window all(int64_t rows) { return {.size = rows, .count = rows}; }
  int64_t rows() const { return outer * count * inner; }
  int64_t loop_rows() const { return outer * size * inner; }
  bool is_all() const { return count == size; }
  bool operator==(const Window&) const = default;
};

// The tensor is [before, window.rows(), the rest], whatever its dimensions. So a reshape changes nothing.
struct Rows {
  int64_t before = 1;
  Window window;
  bool operator==(const Rows&) const = default;
};

// The dimensions from `first` up to `last` that hold the rows. A loop's body has one in their place.
struct RowDims {
  int first = 0, last = 0;

  bool contains(int dim) const { return first <= dim && dim < last; }
  int in_body(int dim) const { return dim < last ? std::min(dim, first) : dim - (last - first - 1); }
  Shape in_body(Shape shape, int64_t height) const;
};

// Nothing if the rows do not fill whole dimensions. The first and the last are longer than 1.
std::optional<RowDims> locate(const Shape& shape, const Rows& rows);

struct Piece {
  // With rows, the shape that the operand is broadcast to before it is cut. Without, its shape in the body.
  Shape shape;
  std::optional<Rows> rows;
};

enum class Flow : uint8_t {
  // Each row of the result comes from the same row of the operands.
  ByRows,
  // The result is the sum of every chunk's.
  Summed,
  // A reduction: the loop reduces within each row, and the rows are combined after it.
  Partial,
};

struct Split {
  Flow flow = Flow::ByRows;
  // Those of what the loop gives; for a sum, those of the first operand.
  Shape shape;
  Rows rows;
  std::vector<Piece> operands;
};

// How to compute these rows of the node's results.
std::optional<Split> split_by_result(const Graph& graph, const Node& node, const Rows& rows);

// How to run the node on these rows of one operand.
std::optional<Split> split_by_operand(const Graph& graph, const Node& node, size_t operand, const Rows& rows);

}  // namespace cutline::chunk
