// A plan in the user's terms: the names of their values and nodes, and no ids.
#pragma once

#include "passes/cut/problem.h"
#include "passes/plan.h"

namespace cutline {

struct SavedValue {
  // The storage.
  ValueId value = kNone;
  std::string name;
  TensorType type;
  int64_t bytes = 0;
  // Of the node that makes it.
  Origin origin;
  bool is_offloaded = false;
};

struct RecomputedNode {
  Origin origin;
  // Of every computation after the first.
  int64_t flops = 0;
};

struct CutSummary {
  // Largest first, those that are offloaded among them.
  std::vector<SavedValue> saved;
  // Views of saved values and of inputs that are marked never to be made again. They take no memory.
  std::vector<std::string> saved_views;
  // In the graph's order. Views are left out.
  std::vector<RecomputedNode> recomputed;
  // The calls that run in pieces.
  std::vector<std::string> in_pieces;
  Totals totals;
};

CutSummary summarize(const Plan& plan);
CutSummary summarize(const CutProblem& problem, const Choice& choice);

// What differs between two cuts of one traced graph, by name.
struct Comparison {
  Totals first, second;
  std::vector<SavedValue> saved_by_first, saved_by_second;
  std::vector<RecomputedNode> recomputed_by_first, recomputed_by_second;
  int64_t saved_by_both = 0;
};

Comparison compare(const CutSummary& first, const CutSummary& second);

}  // namespace cutline
