// Finds independent nodes that do the same work on different tensors, around matmuls that are small enough
// for their launches to matter. It is superword-level parallelism with whole tensors for lanes.
#pragma once

#include <string>

#include "passes/cost/device.h"
#include "passes/rewrite/contractions/index_map.h"

namespace cutline::contractions {

// One operand of all a pack's members, as a tensor with a leading dimension for the members.
struct Source {
  enum class Kind : uint8_t {
    // All members read the same.
    Shared,
    // A view of `map.base`.
    View,
    // A view of an earlier pack's result. `map.base` is that result of its first member.
    Packed,
    // A view of `parts`, once those are copied into one tensor.
    Stacked,
  };
  Kind kind = Kind::Shared;
  IndexMap map;
  std::vector<ValueId> parts;
};

struct Pack {
  std::vector<NodeId> members;
  std::vector<Source> sources;
  // For the report.
  std::string note;
};

// Only packs that the model predicts a gain for. Replacing each by one node leaves the graph acyclic.
std::vector<Pack> find_packs(const Graph& graph, const Device& device);

}  // namespace cutline::contractions
