// What fusion needs to know of a graph, whatever the schedule.
#pragma once

#include <map>
#include <set>
#include <span>

#include "compiler/ir/kernel_limits.h"
#include "passes/analysis/layout.h"
#include "passes/fuse/step_plan.h"

namespace cutline {

// How a reader's row-major position p finds its element of the storage: at p / divisor. So 1 is element for
// element, and the row length is one value for each row. Reshapes do not change it.
constexpr int64_t kIrregular = 0;

// An operand, followed through its views.
struct Edge {
  // kNone for a generator.
  ValueId storage = kNone;
  ValueId view = kNone;
  int64_t divisor = 1;
  // How many different elements are read.
  int64_t elements = 0;
  // Whether elements are read many times over, other than along a row.
  bool repeats = false;
};

// The positions that a kernel loops over. Rows and columns are 0 until a reduction settles them.
struct Domain {
  int64_t elements = 0;
  int64_t rows = 0, columns = 0;
  // As in the column reductions' op; the block is 0 without one.
  int64_t block = 0, stride = 1;
  int row_reductions = 0, column_reductions = 0;

  int64_t partials() const { return op::ColumnReduce{.block = block, .stride = stride}.partials(rows); }
};

struct NodeFacts {
  OpKind kind = OpKind::View;
  Domain domain;
  // In instructions for each element.
  int cost = 0;
  // It writes an update into its input's memory.
  bool writes_back = false;
  int32_t first_edge = 0;
};

struct PlannedBody;

struct GraphFacts {
  // A loop body's outputs are in its caller's memory.
  GraphFacts(const Graph& graph, const Hardware& hardware, bool is_body = false);

  // One for each operand.
  std::span<const Edge> edges_of(NodeId node) const {
    return std::span(edges).subspan(nodes[node].first_edge, graph.nodes[node].operands.size());
  }

  // Whether kernels skew rows of this length. Like the lanes, it must not depend on what is fused.
  bool skews(int64_t columns) const { return skews(columns, columns % row_lanes == 0); }
  bool skews(int64_t columns, bool is_aligned) const {
    return hardware.target == Target::Cuda && columns >= kShortestAlignedRow && !is_aligned &&
           !padded_lengths.contains(columns);
  }

  // Whether the kernel sweeps rows that no single block of a GPU can hold.
  bool has_long_rows(const Domain& domain) const {
    return hardware.target == Target::Cuda && domain.row_reductions > 0 &&
           domain.columns > longest_resident_row(hardware.target, row_lanes);
  }

  const Graph& graph;
  Hardware hardware;
  bool is_body;
  // The bytes that a GPU thread loads at once hold this many of the graph's narrowest floats. It is the same
  // for every row reduction, since it decides the order of their sums.
  int row_lanes = 4;
  Layouts layouts;
  std::vector<ValueId> storage;
  std::vector<int64_t> elements;
  // For a value with storage, padding included.
  std::vector<int64_t> bytes;
  int64_t most_bytes = 0;
  // The row lengths of the tensors that are padded.
  std::set<int64_t> padded_lengths;
  std::vector<NodeFacts> nodes;
  std::vector<Edge> edges;
  std::map<const Graph*, std::shared_ptr<const PlannedBody>> bodies;
};

}  // namespace cutline
