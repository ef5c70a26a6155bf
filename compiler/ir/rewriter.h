// A pass builds a new graph from an old one, node by node, and never edits a graph in place.
#pragma once

#include "compiler/ir/builder.h"

namespace cutline {

class Rewriter {
 public:
  // Starts with the old graph's inputs and origins. `old` must outlive the rewriter.
  explicit Rewriter(const Graph& old);
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  Builder& builder() { return builder_; }
  // The builder, set to add nodes with the origin and the mark of the old `node`.
  Builder& at(const Node& node);

  // What stands for an old value in the new graph; kNone if nothing does yet.
  ValueId operator[](ValueId old) const { return mapped_[old]; }
  std::vector<ValueId> operands_of(const Node& node) const;

  // `fresh` stands for `old` from now on, and takes its name unless it has one.
  void replace(ValueId old, ValueId fresh);
  // Copies an old node, with its own operands or with the given new ones.
  void keep(const Node& node) { keep(node, operands_of(node)); }
  void keep(const Node& node, std::vector<ValueId> operands);

  // Carries over the outputs, gradients and updates.
  Graph finish();

 private:
  const Graph& old_;
  Graph graph_;
  Builder builder_{graph_};
  std::vector<ValueId> mapped_;
};

// Drops the nodes that no output, gradient, update or pinned node needs.
Graph without_dead_nodes(Graph graph);

}  // namespace cutline
