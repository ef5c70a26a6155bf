// Decides what is stored, for how long, and what may overwrite a dead tensor.
#include <algorithm>

#include "cutline/passes/fuse/fused_step.h"
#include "cutline/passes/fuse/loop_body.h"
#include "cutline/passes/kernels/describe.h"

namespace cutline {
namespace {

class BufferPlacer {
 public:
  BufferPlacer(const GraphFacts& facts, FusedStep& step)
      : facts_(facts),
        graph_(facts.graph),
        step_(step),
        flow_(step.flow),
        groups_(step.grouping.groups),
        lifetimes_(step.plan.lifetimes),
        last_task_(flow_.slots.size(), kNone),
        use_(flow_.slots.size(), BufferUse::Temporary),
        callers_(flow_.slots.size()),
        in_forward_(graph_.nodes.size()) {}

  void run() {
    find_last_reads();
    step_.stored.assign(flow_.slots.size(), false);
    step_.lifetime_of_slot.assign(flow_.slots.size(), kNone);
    step_.workspace_of_task.assign(groups_.size(), kNone);
    lifetimes_.reserve(2 * groups_.size());
    for (TaskId task = 0; task < std::ssize(groups_); ++task) {
      overwritten_.clear();
      for (const InstanceId root : groups_[task].roots) place_results(task, root);
      place_workspace(task);
    }
    add_up();
  }

 private:
  void find_last_reads() {
    for (TaskId task = 0; task < std::ssize(groups_); ++task) {
      for (const InstanceId root : groups_[task].roots) {
        const Instance& reader = flow_.instances[root];
        for (const Leaf& leaf : flow_.leaves_of(reader)) {
          last_task_[leaf.slot] = task;
          const InstanceId writer = flow_.slots[leaf.slot].instance;
          if (writer != kNone && flow_.instances[writer].pass != reader.pass)
            use_[leaf.slot] = BufferUse::Saved;
        }
      }
    }
    for (const Instance& instance : flow_.instances) {
      if (instance.live && instance.pass == Pass::Forward) in_forward_[instance.node] = true;
    }
    const auto keep = [&](SlotId slot, BufferUse use) {
      last_task_[slot] = static_cast<TaskId>(groups_.size()) - 1;
      use_[slot] = use;
      callers_[slot] = facts_.is_body;
    };
    for (const SlotId slot : flow_.outputs) keep(slot, BufferUse::Output);
    for (const SlotId slot : flow_.gradients) keep(slot, BufferUse::Gradient);
    for (const SlotId slot : flow_.updates) callers_[slot] = true;
  }

  void place_results(TaskId task, InstanceId root) {
    const Instance& instance = flow_.instances[root];
    const OpKind kind = facts_.nodes[instance.node].kind;
    const auto count = static_cast<SlotId>(graph_.nodes[instance.node].results.size());
    for (SlotId slot = instance.first_slot; slot < instance.first_slot + count; ++slot) {
      step_.stored[slot] = kind == OpKind::Call || flow_.slots[slot].in_memory || last_task_[slot] > task;
      if (!step_.stored[slot] || callers_[slot]) continue;
      const ValueId value = flow_.slots[slot].value;
      const bool again =
          instance.pass == Pass::Backward && in_forward_[instance.node] && use_[slot] == BufferUse::Temporary;
      const bool elementwise = kind == OpKind::Pointwise && step_.grouping.level_of[root] == Level::Element;
      const int32_t dead = elementwise ? take_dead_buffer(task, root) : kNone;
      step_.lifetime_of_slot[slot] = static_cast<int32_t>(lifetimes_.size());
      lifetimes_.push_back({.value = value,
                            .bytes = facts_.bytes[value],
                            .first = task,
                            .last = std::max(task, last_task_[slot]),
                            .use = again ? BufferUse::Recomputed : use_[slot],
                            .overwrites = dead});
    }
  }

  // Whether position p of each lies at the same byte.
  bool have_same_addresses(ValueId a, ValueId b) const {
    if (facts_.bytes[a] != facts_.bytes[b] || facts_.elements[a] != facts_.elements[b]) return false;
    const TensorType &first = graph_.type(a), &second = graph_.type(b);
    if (size_of(first.dtype) != size_of(second.dtype)) return false;
    const int64_t length = first.shape.empty() ? 1 : first.shape.back();
    const Shape rows{facts_.elements[a] / std::max<int64_t>(length, 1), length};
    const auto as_rows = reshaped_strides(first.shape, facts_.layouts[a]->strides, rows);
    return as_rows && as_rows == reshaped_strides(second.shape, facts_.layouts[b]->strides, rows);
  }

  bool is_read_element_for_element(TaskId task, SlotId slot) const {
    for (const InstanceId root : groups_[task].roots) {
      for (const Leaf& leaf : flow_.leaves_of(flow_.instances[root])) {
        if (leaf.slot == slot && leaf.divisor != 1) return false;
      }
    }
    return true;
  }

  // A slice and the insert that undoes it cancel, which only the kernel's index expressions show. Building
  // those takes too long to do for every tensor of every candidate plan, so it is kept for the ones that make
  // the peak.
  bool is_read_where_written(TaskId task, SlotId read, InstanceId root) const {
    const Instance& writer = flow_.instances[root];
    return 2 * facts_.bytes[flow_.slots[read].value] >= facts_.most_bytes && has_insert(writer) &&
           reads_only_where_it_writes(facts_, step_, task, read, writer.first_slot);
  }

  bool has_insert(const Instance& instance) const {
    const auto inlined_insert = [&](SlotId slot) {
      return slot != kNone && flow_.is_inlined(slot) &&
             has_insert(flow_.instances[flow_.slots[slot].instance]);
    };
    return graph_.nodes[instance.node].as<op::Insert>() ||
           std::ranges::any_of(flow_.operands_of(instance), inlined_insert);
  }

  bool dies_in(TaskId task, SlotId slot) const {
    const int32_t lifetime = step_.lifetime_of_slot[slot];
    return lifetime != kNone && lifetimes_[lifetime].last == task && lifetimes_[lifetime].first < task &&
           use_[slot] != BufferUse::Output && use_[slot] != BufferUse::Gradient;
  }

  // Safe because a kernel makes all its loads of a position before it stores there.
  int32_t take_dead_buffer(TaskId task, InstanceId writer) {
    const ValueId value = flow_.slots[flow_.instances[writer].first_slot].value;
    for (const InstanceId root : groups_[task].roots) {
      for (const Leaf& leaf : flow_.leaves_of(flow_.instances[root])) {
        const int32_t dead = step_.lifetime_of_slot[leaf.slot];
        if (!dies_in(task, leaf.slot) || std::ranges::count(overwritten_, dead) ||
            !have_same_addresses(lifetimes_[dead].value, value))
          continue;
        if (!is_read_element_for_element(task, leaf.slot) && !is_read_where_written(task, leaf.slot, writer))
          continue;
        overwritten_.push_back(dead);
        return dead;
      }
    }
    return kNone;
  }

  void place_workspace(TaskId task) {
    const Node& node = graph_.nodes[flow_.instances[groups_[task].roots[0]].node];
    int64_t bytes = 0;
    if (node.as<op::Matmul>()) bytes = matmul_workspace_bytes(facts_.target, matmul_size(facts_, node));
    if (const auto* loop = node.as<op::Loop>()) {
      bytes = facts_.bodies.at(loop->body.get())->arena.bytes;
      if (loop->tail) bytes = std::max(bytes, facts_.bodies.at(loop->tail.get())->arena.bytes);
    }
    if (bytes == 0) return;
    step_.workspace_of_task[task] = static_cast<int32_t>(lifetimes_.size());
    lifetimes_.push_back({.bytes = bytes, .first = task, .last = task, .use = BufferUse::Workspace});
  }

  void add_up() {
    std::vector<int64_t>& live = step_.plan.live_bytes;
    live.assign(groups_.size() + 1, 0);
    for (const Lifetime& lifetime : lifetimes_) {
      live[lifetime.first + (lifetime.overwrites != kNone)] += lifetime.bytes;
      live[lifetime.last + 1] -= lifetime.bytes;
    }
    live.pop_back();
    for (size_t task = 0; task < live.size(); ++task) {
      if (task > 0) live[task] += live[task - 1];
      step_.plan.peak_bytes = std::max(step_.plan.peak_bytes, live[task]);
    }
  }

  const GraphFacts& facts_;
  const Graph& graph_;
  FusedStep& step_;
  const Dataflow& flow_;
  const std::vector<Group>& groups_;
  std::vector<Lifetime>& lifetimes_;
  // For each slot.
  std::vector<TaskId> last_task_;
  std::vector<BufferUse> use_;
  std::vector<bool> callers_;
  // For each node.
  std::vector<bool> in_forward_;
  // The lifetimes that the current task has taken over.
  std::vector<int32_t> overwritten_;
};

}  // namespace

void place_buffers(const GraphFacts& facts, FusedStep& step) { BufferPlacer(facts, step).run(); }

MatmulSize matmul_size(const GraphFacts& facts, const Node& matmul) {
  const TensorType& lhs = facts.graph.type(matmul.operands[0]);
  const Shape& shape = facts.graph.type(matmul.result()).shape;
  const Strides& strides = facts.layouts[matmul.result()]->strides;
  MatmulSize size{.rows = shape[shape.size() - 2],
                  .columns = shape.back(),
                  .depth = lhs.shape.back(),
                  .operands = lhs.dtype};
  size.batch = element_count(std::span(shape).first(shape.size() - 2));
  if (size.columns > 1 && strides.back() != 1) std::swap(size.rows, size.columns);
  return size;
}

}  // namespace cutline
