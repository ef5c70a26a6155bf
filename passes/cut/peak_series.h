// Plans for a peak-memory budget. Minimum cuts at several prices, with the values that pass between stages
// held, give each stage its options; the real schedule of each cut measures them; and the chain planner picks
// an option, or a replay, for each stage, and how much of it to offload.
#pragma once

#include "passes/cut/budget_search.h"
#include "passes/cut/network.h"

namespace cutline {

// Plans by increasing peak and decreasing cost, as the chain's model has them.
struct PeakPlans {
  Series on_device;
  // Empty if there is no host memory.
  Series offloading;
};

// With `most_saved`, each plan leaves as many of its last stages to a replay as it takes to save no more than
// that. `evaluator` must outlive the series.
PeakPlans peak_memory_series(const Evaluator& evaluator, const CutNetwork& network, const CutCosts& costs,
                             std::optional<int64_t> most_saved);

}  // namespace cutline
