// The heart of a region: the wide values that come from one matmul, and the nodes that make or read them.
#pragma once

#include <map>
#include <set>

#include "passes/analysis/phases.h"
#include "passes/rewrite/chunk/notes.h"
#include "passes/rewrite/chunk/rows.h"

namespace cutline::chunk {

// What the search for every region looks up.
struct Uses {
  explicit Uses(const Graph& graph);

  const Graph& graph;
  std::vector<Phase> phases;
  // For each value. Dead nodes read nothing.
  std::vector<bool> from_tangent;
  std::vector<std::vector<NodeId>> readers;
  // The outputs, gradients and updates, with their names.
  std::map<ValueId, std::string> results;
};

class Core {
 public:
  // Grows from these rows of the result of the matmul `seed`.
  Core(const Uses& uses, NodeId seed, const Rows& rows);

  // False if a wide value is needed whole.
  bool is_closed() const { return closed_; }
  // Why, if that is the user's doing.
  const std::optional<KeptWhole>& kept() const { return kept_; }

  bool is_wide(ValueId value) const;
  // The wide values that would be in memory without chunking.
  // The others, such as masks, fuse into each reader.
  bool is_held(ValueId value) const { return held_.contains(value); }
  // The nodes that make or read a held value.
  const std::set<NodeId>& anchors() const { return anchors_; }
  const Split& split_of(NodeId anchor) const { return splits_.at(anchor); }
  // How to compute a wide operand inside the loop, if that is allowed.
  std::optional<Split> split_of_operand(ValueId operand, const Piece& piece) const;

  KeptWhole blame(KeptWhole::Cause cause, std::string culprit) const;

 private:
  bool add(NodeId id, Split split);
  bool visit(NodeId id);
  void hold_results(NodeId id);
  bool add_readers(ValueId value);

  const Uses& uses_;
  const Graph& graph_;
  ValueId seed_;
  // In elements.
  int64_t least_wide_ = 0;
  std::map<NodeId, Split> splits_;
  std::set<ValueId> held_;
  std::set<NodeId> anchors_;
  std::vector<NodeId> unvisited_;
  std::vector<ValueId> unread_;
  std::optional<KeptWhole> kept_;
  bool closed_ = false;
};

}  // namespace cutline::chunk
