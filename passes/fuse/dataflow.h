// A schedule, with each operand resolved to the computation that it means, and each pointwise node either
// inlined into its readers or made a root, which one kernel computes.
#pragma once

#include "passes/fuse/facts.h"

namespace cutline {

using InstanceId = int32_t;
using SlotId = int32_t;

// Beside a row this short, what is read or written once for each row is a large share of the traffic.
constexpr int64_t kLongestShortRow = 255;

// One computation of a value, or an input. The inputs come first, in the graph's order.
struct Slot {
  ValueId value = kNone;
  // kNone for an input.
  InstanceId instance = kNone;
  int32_t readers = 0;
  InstanceId last_reader = kNone;
  // The one instance into which all its readers may be inlined, if there is one.
  InstanceId sink = kNone;
  // A call, the other pass or the caller needs it in memory.
  bool in_memory = false;
  // Some reader would compute it many times over.
  bool read_repeatedly = false;
};

// An input or a root's result, as an instance reads it through whatever is inlined in between.
struct Leaf {
  SlotId slot = kNone;
  // Tells apart irregular reads, such as two slices of one tensor.
  uint32_t path = 0;
  int64_t divisor = 1;
  int64_t elements = 0;
};

// One appearance of a node in the schedule.
struct Instance {
  NodeId node = kNone;
  Pass pass = Pass::Forward;
  bool live = false;
  bool root = false;
  // Its results are the slots from here on.
  SlotId first_slot = kNone;
  int32_t first_operand = 0, operand_count = 0;
  int32_t first_leaf = 0, leaf_count = 0;
  // The calls that come before it.
  int32_t calls_before = 0;
  // Its own, and that of all that is inlined into it.
  int cost = 0;
};

struct Dataflow {
  // kNone stands for a generator.
  std::span<const SlotId> operands_of(const Instance& instance) const {
    return std::span(operands).subspan(instance.first_operand, instance.operand_count);
  }
  std::span<const Leaf> leaves_of(const Instance& instance) const {
    return std::span(leaves).subspan(instance.first_leaf, instance.leaf_count);
  }
  bool is_inlined(SlotId slot) const {
    return slots[slot].instance != kNone && !instances[slots[slot].instance].root;
  }

  std::vector<Instance> instances;
  std::vector<Slot> slots;
  std::vector<SlotId> operands;
  std::vector<Leaf> leaves;
  // In the order of the graph's lists.
  std::vector<SlotId> outputs, gradients, updates;
};

Dataflow trace_dataflow(const GraphFacts& facts, const Schedule& schedule);

}  // namespace cutline
