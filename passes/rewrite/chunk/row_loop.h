// The nodes that one loop runs, chunk by chunk, and the rules that any such set must keep.
#pragma once

#include <map>
#include <set>

#include "passes/rewrite/chunk/rows.h"

namespace cutline::chunk {

struct RowLoop {
  std::map<NodeId, Split> nodes;
  // Those of them that only make again what the others read.
  std::set<NodeId> repeated;
  // The results that the rest of the graph takes from the loop.
  std::vector<ValueId> exports;
  Recompute mark = Recompute::Free;
  // The node whose place it takes.
  NodeId position = kNone;
};

inline bool wants_recomputing(const Node& node) { return node.recompute >= Recompute::Prefer; }

// Whether a node that is split as `made` gives the piece of `value` that a reader wants.
bool gives(const Graph& graph, const Split& made, ValueId value, const Piece& wanted);

// Whether each node reads from the loop only the rows that it is working on.
bool rows_agree(const Graph& graph, const RowLoop& loop);

// The cut sees a loop as one node, with one mark. Gives the node whose mark no one mark can stand for, or
// kNone.
NodeId take_marks(const Graph& graph, RowLoop& loop);

}  // namespace cutline::chunk
