// A StepPlan with all that compilation needs to follow it.
#pragma once

#include "passes/fuse/groups.h"

namespace cutline {

// How much of its result a task writes.
enum class Writes : uint8_t {
  All,
  // A scatter or an insert, whose base is already in the result's memory.
  Changes,
  // An update, whose value is.
  Nothing,
};

struct FusedStep {
  Dataflow flow;
  // Group i is task i.
  Grouping grouping;
  StepPlan plan;
  // For each slot, whether the task that computes it writes it to memory.
  std::vector<bool> stored;
  // Indices into plan.lifetimes. kNone for what is not stored, or is stored in the caller's memory.
  std::vector<int32_t> lifetime_of_slot, workspace_of_task;
  // The slots that are stored in an input's memory, each with that input's slot.
  std::map<SlotId, SlotId> in_input;
  // For each task.
  std::vector<Writes> writes;
};

FusedStep fuse_step(const GraphFacts& facts, const Schedule& schedule);

// Fills in `stored`, the lifetimes and the peak.
void place_buffers(const GraphFacts& facts, FusedStep& step);

// Fills in the tasks, with their traffic and work.
void measure_tasks(const GraphFacts& facts, FusedStep& step);

// Fills in the transfers, and takes what is absent off the live bytes and the peak.
void plan_transfers(const GraphFacts& facts, const Offloading& offloading, FusedStep& step);

}  // namespace cutline
