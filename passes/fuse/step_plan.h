// What a schedule becomes once it is fused and its buffers are placed. The cut evaluates its candidates
// by this, and compilation follows it to the letter, so the predicted peak is the real one.
#pragma once

#include <memory>
#include <vector>

#include "compiler/ir/graph.h"
#include "passes/cost/cost_model.h"

namespace cutline {

using TaskId = int32_t;

enum class TaskKind : uint8_t { Fused, Matmul, Loop, External };

// One kernel launch, library call or loop.
struct Task {
  TaskKind kind = TaskKind::Fused;
  Pass pass = Pass::Forward;
  // What it computes, operands first. A pointwise node may be fused into several tasks.
  std::vector<NodeId> nodes;
  int64_t bytes_read = 0, bytes_written = 0;
  // The parts of `bytes_read` and `launches` that a GPU with clusters spares, since it holds the rows on
  // chip.
  int64_t bytes_spared_by_clusters = 0, launches_spared_by_clusters = 0;
  // In a loop's body, the part of the traffic that goes to the body's own buffers. Of a loop's inner tasks,
  // the same if those stay in the cache, and otherwise 0.
  int64_t bytes_in_cache = 0;
  int64_t matrix_flops = 0;
  // Other arithmetic, by the costs in the table of scalar functions.
  int64_t scalar_ops = 0;
  // The length of the chain of loads that each thread of a GPU makes, where that may leave the others idle.
  int64_t serial_steps = 0;
  // More than one for a loop or a scatter, and none for work on empty tensors.
  int64_t launches = 1;
  // A loop's kernels and matmuls, nested loops' too.
  // Each is a total over all its `launches`, and lists no nodes.
  std::shared_ptr<const std::vector<Task>> inner;
};

double seconds_of(const Task& task, const Graph& graph, const Device& device);

enum class BufferUse : uint8_t { Saved, Recomputed, Temporary, Output, Gradient, Workspace };

std::string_view name_of(BufferUse use);

// Memory that holds one computation of one value, from task `first` to task `last`. Inputs are not listed.
struct Lifetime {
  // kNone for a workspace.
  ValueId value = kNone;
  // Padding included.
  int64_t bytes = 0;
  TaskId first = 0, last = 0;
  BufferUse use = BufferUse::Temporary;
  // The lifetime whose memory task `first` overwrites with this one; the two count once there.
  int32_t overwrites = kNone;
};

// One copy of a saved buffer: to the host in forward, or from it in backward.
struct Transfer {
  int32_t lifetime = kNone;
  Pass pass = Pass::Forward;
  // Each happens just before that task, or at the end of forward. A copy to the host is followed by the
  // freeing of its buffer. One from the host comes after that, so the buffer is absent from `freed` up to
  // `issued`.
  TaskId freed = 0, issued = 0, awaited = 0;
  // Predicted: when it has the link, from the step's start, and how long the card stands idle for it.
  double begins = 0, ends = 0, stall = 0;
};

struct StepPlan {
  // Forward's, then backward's.
  std::vector<Task> tasks;
  std::vector<Lifetime> lifetimes;
  // The bytes alive while each task runs.
  std::vector<int64_t> live_bytes;
  int64_t peak_bytes = 0;
  // In the order in which they have the link.
  std::vector<Transfer> transfers;
};

// The most bytes alive in each pass, and what stays on the device between them: saved values and outputs.
// Inputs are left out.
struct MemoryProfile {
  int64_t forward_peak = 0, held = 0, backward_peak = 0;
  // What stays in pinned host memory.
  int64_t host = 0;
};

MemoryProfile profile_of(const StepPlan& step);

// What makes up the task's live bytes.
std::vector<Lifetime> alive_at(const StepPlan& step, TaskId moment);

struct GraphFacts;

// Plans schedules of one legalised graph. What does not depend on the schedule is worked out once, so that
// planning takes time in proportion to the schedule's length, and little of it.
class StepPlanner {
 public:
  // `graph` must outlive the planner.
  StepPlanner(const Graph& graph, const Hardware& hardware);
  ~StepPlanner();

  // Keeps the schedule's order, but for joining nearby nodes into kernels.
  // Work that nothing reads is dropped.
  StepPlan plan(const Schedule& schedule) const;

  // Of a value's storage, padding included.
  int64_t bytes_of(ValueId value) const;

 private:
  std::unique_ptr<const GraphFacts> facts_;
};

}  // namespace cutline
