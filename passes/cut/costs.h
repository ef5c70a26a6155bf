// What it costs to save a value, and to run a node again.
#pragma once

#include "passes/cost/cost_model.h"
#include "passes/cut/min_cut.h"
#include "passes/cut/problem.h"
#include "passes/options.h"

namespace cutline {

struct Cost {
  double seconds = 0;
  // What ranks above time: FLOPs under the flops objective, and above those a broken mark. Infinite for what
  // is forbidden.
  double surcharge = 0;

  double total() const { return seconds + surcharge; }
};

struct CutCosts {
  // For each value, and for each node.
  std::vector<Cost> save, rerun;
  // For each value, the bytes that a price applies to.
  std::vector<int64_t> bytes;
  // The time to run all of forward again, as a yardstick.
  double forward_seconds = 0;
  // The sum of every time above.
  double all_seconds = 0;
  double surcharge_per_flop = 0;
  // For going against an Avoid or a Prefer mark.
  double surcharge_per_mark = 0;

  // The sum of every time and every finite surcharge.
  double finite_total() const;
};

CutCosts traffic_costs(const CutProblem& problem, const Device& device, const CutOptions& options);

}  // namespace cutline
