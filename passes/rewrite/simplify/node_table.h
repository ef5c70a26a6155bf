// Finds the earlier node that computes the same as a new one.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "passes/analysis/phases.h"

namespace cutline {

class NodeTable {
 public:
  // Sized for about `expected` nodes of `graph`, which must outlive the table.
  NodeTable(const Graph& graph, size_t expected);

  // The node with the same op, operands, result types, mark and phase; `node` itself, now remembered, if
  // there is none.
  NodeId find_or_add(NodeId node, Phase phase);

 private:
  struct Entry {
    NodeId node = kNone;
    uint32_t hash = 0;
    Phase phase = Phase::Dead;
  };

  void grow();

  const Graph& graph_;
  // Open addressing, since a map's allocation for each node would take as long as the rest of the pass.
  std::vector<Entry> entries_;
  size_t count_ = 0;
};

}  // namespace cutline
