// Joins roots into kernels, greedily and in the schedule's order. A root joins a recent kernel that makes or
// reads its data, if both loop over the same positions and each position needs only its own element and its
// own row. Being greedy, it can miss a better grouping;
// in return it takes linear time and hardly moves the peak.
#pragma once

#include "passes/fuse/dataflow.h"

namespace cutline {

// What a root has one result for.
enum class Level : uint8_t { Element, Row, Column };

// A kernel, or one call.
struct Group {
  Domain domain;
  // In the schedule's order.
  std::vector<InstanceId> roots;
};

struct Grouping {
  // In the order in which they run.
  std::vector<Group> groups;
  // For each instance that is a root.
  std::vector<int32_t> group_of;
  std::vector<Level> level_of;
};

Grouping group_roots(const GraphFacts& facts, const Dataflow& flow);

}  // namespace cutline
