// What the cut gives for one graph.
#pragma once

#include <optional>
#include <vector>

#include "passes/fuse/step_plan.h"

namespace cutline {

// Predicted by the model, from the fused schedule.
struct Totals {
  // The larger of the profile's peaks.
  int64_t peak_bytes = 0;
  MemoryProfile memory;
  // The storage that forward keeps on the device for backward. Inputs are free, and a view counts as its
  // whole base.
  int64_t saved_bytes = 0;
  // Matmul, convolution and attention work: that of forward, and that of every computation after the first.
  int64_t forward_flops = 0, recomputed_flops = 0;
  int64_t traffic_bytes = 0;
  int64_t launches = 0;
  double seconds = 0;
  // The part of that for which the card waits for copies to and from the host.
  double stalled_seconds = 0;
};

// One way to run a graph.
struct Choice {
  Schedule schedule;
  StepPlan step;
  // The storage that backward reads from forward, in the graph's order. Inputs are left out. The
  // schedule names those of them that are offloaded.
  std::vector<ValueId> saved;
  // The nodes that run more than once, in the graph's order.
  std::vector<NodeId> recomputed;
  Totals totals;
  // Under a saved-bytes budget: no cut within it costs less than `lower_bound` by the network's measure, and
  // this one costs `cost`. Seconds, or under the flops objective recomputed FLOPs.
  struct Gap {
    double cost = 0, lower_bound = 0;
  };
  std::optional<Gap> gap;
};

}  // namespace cutline
