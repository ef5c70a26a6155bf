// Writes the actions of a fused graph: a whole training step, or the body of a loop.
#pragma once

#include <unordered_map>

#include "passes/kernels/describe.h"

namespace cutline {

// The kernels and checks of one program, each listed once however often it is used.
class ProgramTables {
 public:
  explicit ProgramTables(bool has_clusters = false) : has_clusters_(has_clusters) {}

  action::Launch launch(BoundKernel bound);
  // Equal layers have equal tasks, so each is described once.
  std::vector<action::Launch> launches(const TaskContext& context, TaskId task);
  int64_t check_number(const std::string& node, const op::CheckIndex& check);

  bool has_clusters() const { return has_clusters_; }
  const std::vector<kernel::Kernel>& kernels() const { return kernels_; }
  const std::vector<IndexCheck>& checks() const { return checks_; }

 private:
  bool has_clusters_;
  std::vector<kernel::Kernel> kernels_;
  std::unordered_map<std::string, int32_t> kernel_numbers_;
  // By signature. Each argument's buffer is its place among the task's addresses.
  std::unordered_map<std::string, std::vector<action::Launch>> tasks_;
  std::vector<IndexCheck> checks_;
  std::map<std::tuple<std::string, int64_t, std::string>, int64_t> check_numbers_;
};

// Where a fused graph's tensors are.
struct Places {
  Address address_of(const FusedStep& step, SlotId slot) const;

  // For each lifetime.
  std::vector<Address> lifetimes;
  // For the inputs, and for results that go to the caller's memory.
  std::unordered_map<SlotId, Address> callers;
};

// Gives each input and each lifetime of a whole step a buffer, and appends the sizes of the buffers.
Places assign_buffers(const GraphFacts& facts, const FusedStep& step, std::vector<int64_t>& buffer_bytes);

class ActionWriter {
 public:
  // `depth` counts the loops around these actions. A loop gives its body the sizes of its `inputs`.
  ActionWriter(const GraphFacts& facts, const FusedStep& step, Places places, ProgramTables& tables,
               size_t depth = 0, std::span<const Sizes> inputs = {});

  // Allocation is the caller's business.
  void write(TaskId task, std::vector<Action>& actions) const;

  Address address_of(SlotId slot) const;
  // `value` is the slot's own, or a view of it.
  TensorRef tensor(SlotId slot, ValueId value) const;

 private:
  std::optional<Address> workspace(TaskId task) const;
  action::Matmul matmul(TaskId task, const Instance& instance) const;
  action::External external(const Instance& instance) const;
  void write_loop(TaskId task, const Instance& instance, std::vector<Action>& actions) const;
  // The body's actions for the chunk that begins at `start`, and with `moves` for those after it.
  std::vector<Action> loop_body(TaskId task, const Instance& instance, const Graph& body, int64_t start,
                                bool moves) const;

  const GraphFacts& facts_;
  const Graph& graph_;
  const FusedStep& step_;
  VaryingSizes sizes_;
  Places places_;
  ProgramTables& tables_;
  size_t depth_;
};

}  // namespace cutline
