// The graph as the cut sees it: nodes that do work, and the storage that they read. Views collapse onto their
// bases and generators vanish.
#pragma once

#include <span>
#include <vector>

#include "compiler/ir/graph.h"

namespace cutline {

struct Trace;

enum class Place : uint8_t {
  // A view, a generator, or work that nothing needs.
  Nowhere,
  // Forward needs it. Backward may run it again.
  Forward,
  // Only backward needs it, but forward could run it.
  Either,
  // It depends on a tangent, or on an effect that belongs to backward.
  Backward,
};

// For each value, whether backward takes it from forward, should it need it. If not, backward computes it.
using Cut = std::vector<bool>;

// A list of values for each node, all in one array. A search walks them dozens of times, and on a large graph
// would otherwise spend that time waiting for memory.
class ValueLists {
 public:
  void push_back(std::span<const ValueId> list) {
    values_.insert(values_.end(), list.begin(), list.end());
    ends_.push_back(values_.size());
  }
  std::span<const ValueId> operator[](NodeId id) const {
    return {values_.data() + ends_[id], values_.data() + ends_[id + 1]};
  }

 private:
  std::vector<ValueId> values_;
  std::vector<uint32_t> ends_{0};
};

struct CutProblem {
  // With `own_values_only`, only storage that the user's graph names can be saved, and given the `trace`, a
  // call needs every value that it mentions, as it would in a framework. `graph` must outlive the problem.
  CutProblem(const Graph& graph, bool own_values_only, const Trace* trace = nullptr);

  const Graph& graph;

  // For each node.
  std::vector<Place> place;
  // Distinct storage, that of inputs included.
  ValueLists reads;
  ValueLists results;
  std::vector<int64_t> flops;
  // Never for a pinned node, Never or Avoid as marked on the node or on a view of it, and otherwise Free.
  std::vector<Recompute> rerun_mark;

  // For each value. The storage of a generator is kNone.
  std::vector<ValueId> storage;
  std::vector<NodeId> producers;
  // The rest is set for storage only.
  std::vector<std::vector<NodeId>> readers;
  // Always or Prefer as marked or inherited, and otherwise Free.
  std::vector<Recompute> keep_mark;
  // The value by which the user knows the storage; itself if there is none.
  std::vector<ValueId> known_as;
  std::vector<int64_t> bytes;
  // Whether some cut has backward need it from forward's half of the graph.
  std::vector<bool> wanted;
  // Whether forward puts it in memory even if it is not saved.
  std::vector<bool> written;
  // Whether it sums up larger operands and forward reads it both before and after a call, as it does a
  // residual stream. No one kernel can hold such a value, in forward or again in backward.
  std::vector<bool> outlasts_call;
  // False for a lowering's internal value, if only the graph's own may be saved.
  std::vector<bool> offered;

  // The computed storage that Backward nodes and the gradients take from the other nodes.
  std::vector<ValueId> demands;

  NodeId producer(ValueId value) const { return producers[value]; }
  bool is_input(ValueId value) const { return producer(value) == kNone; }
  Place place_of(ValueId value) const { return is_input(value) ? Place::Nowhere : place[producer(value)]; }
  bool may_save(ValueId value) const { return offered[value] && keep_mark[value] != Recompute::Always; }
  // Whether running `id` again pays for its read of an input. Other kinds of node pay for all their traffic
  // themselves, and work that only backward needs is free.
  bool pays_for_inputs(NodeId id) const {
    return place[id] == Place::Forward && graph.nodes[id].kind() == OpKind::Pointwise;
  }
  // What reports call the storage.
  std::string name_of(ValueId value) const;
};

}  // namespace cutline
