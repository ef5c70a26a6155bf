// Decides what is stored, for how long, and what may overwrite a dead tensor.
#include <algorithm>
#include <ranges>

#include "compiler/ir/library_calls.h"
#include "passes/fuse/fused_step.h"
#include "passes/fuse/loop_body.h"
#include "passes/kernels/describe.h"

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
    find_stored();
    step_.writes.assign(groups_.size(), Writes::All);
    for (size_t i = 0; i < flow_.updates.size(); ++i) place_update(i);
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
    for (size_t i = 0; i < flow_.gradients.size(); ++i) {
      const SlotId slot = flow_.gradients[i];
      if (graph_.gradients[i].taken_early) {
        use_[slot] = BufferUse::Gradient;
      } else {
        keep(slot, BufferUse::Gradient);
      }
    }
    for (const SlotId slot : flow_.updates) callers_[slot] = true;
  }

  void find_stored() {
    step_.stored.assign(flow_.slots.size(), false);
    for (SlotId slot = 0; slot < std::ssize(flow_.slots); ++slot) {
      const InstanceId id = flow_.slots[slot].instance;
      if (id == kNone || !flow_.instances[id].live || !flow_.instances[id].root) continue;
      step_.stored[slot] = facts_.nodes[flow_.instances[id].node].kind == OpKind::Call ||
                           flow_.slots[slot].in_memory || last_task_[slot] > task_of(slot);
    }
  }

  const Instance& writer_of(SlotId slot) const { return flow_.instances[flow_.slots[slot].instance]; }
  TaskId task_of(SlotId slot) const { return step_.grouping.group_of[flow_.slots[slot].instance]; }

  // Makes the new value in the input's own memory, and likewise the values from which that is made in place.
  void place_update(size_t index) {
    const auto found = std::ranges::find(graph_.inputs, graph_.updates[index].input, &GraphInput::value);
    const auto input = static_cast<SlotId>(found - graph_.inputs.begin());
    const SlotId update = flow_.updates[index];
    step_.in_input[update] = input;
    SlotId slot = copied_slot(writer_of(update), 0);
    if (slot == kNone || !can_take_input(slot, input)) return;
    step_.writes[task_of(update)] = Writes::Nothing;
    while (slot != input && slot != kNone) {
      step_.in_input[slot] = input;
      callers_[slot] = true;
      const SlotId before = predecessor_of(slot, input);
      if (before != kNone && only_changes(slot, before)) step_.writes[task_of(slot)] = Writes::Changes;
      slot = before;
    }
  }

  // What may lie in the input's memory just before `slot` does.
  SlotId predecessor_of(SlotId slot, SlotId input) const {
    if (last_task_[input] == task_of(slot)) return input;
    for (const Leaf& leaf : flow_.leaves_of(writer_of(slot))) {
      if (last_task_[leaf.slot] == task_of(slot) && can_take_input(leaf.slot, input) &&
          task_of(leaf.slot) < task_of(slot) && can_overwrite(slot, leaf.slot))
        return leaf.slot;
    }
    return kNone;
  }

  bool can_take_input(SlotId slot, SlotId input) const {
    if (flow_.slots[slot].instance == kNone || !step_.stored[slot] || callers_[slot] ||
        use_[slot] != BufferUse::Temporary ||
        !have_same_addresses(flow_.slots[slot].value, flow_.slots[input].value))
      return false;
    const Node& node = graph_.nodes[writer_of(slot).node];
    if (node.is_opaque() || node.as<op::Loop>()) return false;
    return last_task_[input] < task_of(slot) ||
           (last_task_[input] == task_of(slot) && can_overwrite(slot, input));
  }

  // Whether the task that makes `slot` can store it over `read`, which has the same addresses.
  bool can_overwrite(SlotId slot, SlotId read) const {
    const InstanceId root = flow_.slots[slot].instance;
    const Node& node = graph_.nodes[flow_.instances[root].node];
    if (node.as<op::Scatter>()) return only_changes(slot, read);
    if (node.kind() != OpKind::Pointwise || step_.grouping.level_of[root] != Level::Element) return false;
    return is_read_element_for_element(task_of(slot), read) ||
           (has_insert(writer_of(slot)) &&
            reads_only_where_it_writes(facts_, step_, task_of(slot), read, slot));
  }

  // Whether `slot` is a task of its own that changes parts of `base`, and reads it for nothing else.
  bool only_changes(SlotId slot, SlotId base) const {
    const Instance& writer = writer_of(slot);
    const Node& node = graph_.nodes[writer.node];
    return node.has(ChangesBase) && groups_[task_of(slot)].roots.size() == 1 &&
           copied_slot(writer, 0) == base &&
           std::ranges::none_of(flow_.operands_of(writer).subspan(1),
                                [&](SlotId other) { return reads(other, base); });
  }

  bool reads(SlotId operand, SlotId slot) const {
    if (operand == kNone || !flow_.is_inlined(operand)) return operand == slot;
    return std::ranges::count(flow_.leaves_of(writer_of(operand)), slot, &Leaf::slot) > 0;
  }

  // The slot in memory of which an operand is a copy, element for element, or kNone.
  SlotId copied_slot(const Instance& reader, size_t operand) const {
    const Node* view = graph_.producer(graph_.nodes[reader.node].operands[operand]);
    for (; view && view->kind() == OpKind::View; view = graph_.producer(view->operands[0])) {
      if (!view->has(KeepsOrder)) return kNone;
    }
    const SlotId slot = flow_.operands_of(reader)[operand];
    if (slot == kNone || !flow_.is_inlined(slot)) return slot;
    return is_copy(graph_, graph_.nodes[writer_of(slot).node]) ? copied_slot(writer_of(slot), 0) : kNone;
  }

  void place_results(TaskId task, InstanceId root) {
    const Instance& instance = flow_.instances[root];
    const OpKind kind = facts_.nodes[instance.node].kind;
    const auto count = static_cast<SlotId>(graph_.nodes[instance.node].results.size());
    for (SlotId slot = instance.first_slot; slot < instance.first_slot + count; ++slot) {
      if (!step_.stored[slot] || callers_[slot]) continue;
      const ValueId value = flow_.slots[slot].value;
      const bool again =
          instance.pass == Pass::Backward && in_forward_[instance.node] && use_[slot] == BufferUse::Temporary;
      const bool elementwise = kind == OpKind::Pointwise && step_.grouping.level_of[root] == Level::Element;
      const int32_t dead = elementwise ? take_dead_buffer(task, root)
                           : graph_.nodes[instance.node].is_in_pieces()
                               ? take_dead_operand(task, instance, value)
                               : kNone;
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
    if (first.shape == second.shape && facts_.layouts[a]->strides == facts_.layouts[b]->strides) return true;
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

  // For a call in pieces. An operand with the result's type and strides has its pieces where the result's go.
  int32_t take_dead_operand(TaskId task, const Instance& call, ValueId result) {
    const std::span<const SlotId> slots = flow_.operands_of(call);
    for (size_t i = 0; i < slots.size(); ++i) {
      const ValueId operand = graph_.nodes[call.node].operands[i];
      if (slots[i] == kNone || !dies_in(task, slots[i]) || std::ranges::count(slots, slots[i]) > 1) continue;
      const int32_t dead = step_.lifetime_of_slot[slots[i]];
      const Layout &given = facts_.layouts[operand].value(), &wanted = facts_.layouts[result].value();
      const Shape& shape = graph_.type(result).shape;
      const auto lies_alike = [&](size_t dim) {
        return shape[dim] == 1 || given.strides[dim] == wanted.strides[dim];
      };
      if (graph_.type(operand) != graph_.type(result) || lifetimes_[dead].bytes != facts_.bytes[result] ||
          given.offset != 0 || std::ranges::count(overwritten_, dead) > 0 ||
          !std::ranges::all_of(std::views::iota(size_t{0}, shape.size()), lies_alike))
        continue;
      overwritten_.push_back(dead);
      return dead;
    }
    return kNone;
  }

  void place_workspace(TaskId task) {
    const Node& node = graph_.nodes[flow_.instances[groups_[task].roots[0]].node];
    int64_t bytes = 0;
    if (const RoutineInfo* routine = routine_of(node); routine && !node.results.empty())
      bytes = routine->workspace_bytes(graph_, node, facts_.layouts[node.result()]->strides,
                                       facts_.hardware.target);
    if (node.is_opaque() && node.origin != kNone) bytes = graph_.origins[node.origin].workspace_bytes;
    if (node.is_in_pieces() && node.origin != kNone)
      bytes = graph_.origins[node.origin].workspace_in_pieces.value_or(bytes);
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

}  // namespace cutline
