// Turns a RowLoop into an op::Loop.
#pragma once

#include "compiler/ir/builder.h"
#include "passes/rewrite/chunk/regions.h"

namespace cutline::chunk {

struct LoopSettings {
  int64_t rows = 0, height = 0;
  // Values of the graph, and what the loop reads in their place.
  std::map<ValueId, ValueId> stand_ins;
  // Exports to make in f32 where a matmul can, because they are yet to be scaled.
  std::set<ValueId> widened;
};

// Appends the loop, and what prepares its operands and finishes its results, to the builder's graph: a copy
// of `graph` to which nodes have only been added. Returns a value for each export, of its shape. A sum across
// rows is left in f32 or f64.
std::vector<ValueId> write_loop(const Graph& graph, const RowLoop& loop, const LoopSettings& settings,
                                Builder& builder);

}  // namespace cutline::chunk
