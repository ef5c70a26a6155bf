// Turns a choice of what to keep into the order in which nodes run.
#pragma once

#include "passes/cut/stages.h"
#include "passes/fuse/step_plan.h"

namespace cutline {

// Just before the backward work of `stage`, runs as much of forward again as it takes to get `held`. All else
// that this makes is dropped, and is computed once more if it is needed.
struct StageReplay {
  int stage = 0;
  std::vector<ValueId> held;
};

struct Recipe {
  Cut cut;
  // Latest stage first.
  std::vector<StageReplay> replays;
  // For each stage, how much of what it saves is offloaded, from 0 to 1. Empty leaves only the marks.
  std::vector<double> offloaded_shares;
  // Whether to offload only what lowers the peak, and to wait for a copy rather than raise it.
  bool seeks_lowest_peak = false;
  // Whether values that are marked offload=prefer stay on the card, as they must once the host is full.
  bool passes_over_preferences = false;
};

class Scheduler {
 public:
  // Both must outlive the scheduler.
  Scheduler(const CutProblem& problem, const Stages& stages);

  // What is not at hand is computed just before its first use, and stays until its last.
  Schedule schedule(const Recipe& recipe) const;

 private:
  const CutProblem& problem_;
  const Stages& stages_;
  // Forward nodes, with each Either node as early as its operands allow.
  std::vector<NodeId> forward_order_;
  // For each node, its place in that.
  std::vector<int> forward_rank_;
  std::vector<NodeId> backward_order_;
};

// The storage that backward reads before it computes it, in the graph's order. Inputs are left out.
std::vector<ValueId> saved_by(const CutProblem& problem, const std::vector<NodeId>& backward);

// The schedule that saves what backward needs of `saved`, in which a view stands for its base, and computes
// the rest again. Values that depend on a tangent are ignored. The results of Never and pinned nodes count as
// saved; other marks are the caller's affair.
Schedule schedule_saving(const Graph& graph, const std::vector<ValueId>& saved);

// The cut that saves `saved` and the results of Never and pinned nodes.
Cut cut_saving(const CutProblem& problem, const std::vector<ValueId>& saved);

}  // namespace cutline
