// Counts each task's bytes and arithmetic.
#include <algorithm>
#include <bit>
#include <ranges>
#include <tuple>

#include "compiler/ir/kernel_limits.h"
#include "passes/fuse/fused_step.h"
#include "passes/fuse/loop_body.h"

namespace cutline {
namespace {

class TaskMeter {
 public:
  TaskMeter(const GraphFacts& facts, const FusedStep& step)
      : facts_(facts),
        graph_(facts.graph),
        step_(step),
        flow_(step.flow),
        seen_by_(flow_.instances.size(), kNone),
        sweep_(flow_.instances.size()),
        sweeps_(flow_.instances.size()) {}

  Task measure(TaskId id) {
    const Group& group = step_.grouping.groups[id];
    const Instance& first = flow_.instances[group.roots[0]];
    const Node& node = graph_.nodes[first.node];
    Task task{.pass = first.pass};
    own_bytes_ = 0;
    if (const auto* loop = node.as<op::Loop>()) {
      measure_loop(*loop, task);
    } else {
      task.kind = node.is_matmul()   ? TaskKind::Matmul
                  : node.is_opaque() ? TaskKind::External
                                     : TaskKind::Fused;
      const auto [once, again] = bytes_read(id);
      task.bytes_read = once + again + bytes_added_to(id);
      if (group.domain.columns <= kLongestClusterRow) task.bytes_spared_by_clusters = again;
      task.bytes_written = bytes_written(group);
    }
    if (node.is_in_pieces()) {
      // Each piece of a result is made elsewhere, and then copied into place.
      task.bytes_read += task.bytes_written;
      task.bytes_written *= 2;
    }
    task.matrix_flops = matrix_flops(graph_, node);
    task.serial_steps = serial_steps(node, group.domain);
    list_nodes(id, task);
    if (task.kind == TaskKind::Fused && group.domain.elements == 0) task.launches = 0;
    if (facts_.has_long_rows(group.domain) && group.domain.column_reductions > 0) {
      task.launches = 2;
      task.launches_spared_by_clusters = 1;
    }
    if (step_.writes[id] != Writes::All) spare_copy(node, step_.writes[id], task);
    if (node.as<op::Scatter>()) {
      // One kernel copies the base, and another reads and writes the place of each update.
      const int64_t updated = graph_.type(node.operands[1]).bytes();
      task.launches = step_.writes[id] == Writes::All ? 2 : 1;
      task.bytes_read += updated;
      task.bytes_written += updated;
    }
    task.bytes_in_cache = std::min(own_bytes_, task.bytes_read + task.bytes_written);
    return task;
  }

 private:
  int64_t bytes_of(ValueId value, int64_t elements) const {
    return elements * size_of(graph_.type(value).dtype);
  }

  int64_t serial_steps(const Node& node, const Domain& domain) const {
    if (domain.elements == 0) return 0;
    if (node.as<op::Scan>()) return graph_.type(node.result()).shape[0];
    if (const auto* scatter = node.as<op::Scatter>()) {
      if (scatter->is_masked(node.operands.size())) return 0;
      const Shape& updates = graph_.type(node.operands[1]).shape;
      int64_t rows = 1;
      for (int dim = 0; dim < std::ssize(updates); ++dim)
        rows *= std::ranges::count(scatter->from, dim) > 0 ? 1 : updates[dim];
      return rows;
    }
    // A team takes its group's rows in turn.
    const int64_t turns = ceil_div(domain.columns, kLongestClusterRow) * std::max<int64_t>(1, domain.block);
    return domain.row_reductions > 0 ? turns : 0;
  }

  void spare_copy(const Node& node, Writes writes, Task& task) const {
    task.bytes_read = std::max<int64_t>(0, task.bytes_read - graph_.type(node.result()).bytes());
    task.bytes_written = node.as<op::Insert>() ? graph_.type(node.operands[1]).bytes() : 0;
    task.scalar_ops = writes == Writes::Nothing ? 0 : graph_.type(node.operands[1]).elements();
    if (writes == Writes::Nothing) task.launches = 0;
  }

  bool is_made_by(SlotId slot, TaskId task) const {
    return flow_.slots[slot].instance != kNone && step_.grouping.group_of[flow_.slots[slot].instance] == task;
  }

  void measure_loop(const op::Loop& loop, Task& task) {
    std::shared_ptr<const std::vector<Task>>& inner =
        loops_[{loop.body.get(), loop.tail.get(), loop.extent / loop.chunk}];
    if (!inner) {
      std::vector<Task> tasks;
      facts_.bodies.at(loop.body.get())->append_tasks(loop.extent / loop.chunk, tasks);
      if (loop.tail) facts_.bodies.at(loop.tail.get())->append_tasks(1, tasks);
      inner = std::make_shared<const std::vector<Task>>(std::move(tasks));
    }
    task.kind = TaskKind::Loop;
    task.launches = 0;
    task.inner = inner;
    for (const Task& each : *inner) {
      task.bytes_read += each.bytes_read;
      task.bytes_written += each.bytes_written;
      task.scalar_ops += each.scalar_ops;
      task.launches += each.launches;
    }
  }

  // Marks, for each root, the sweeps along the row in which its leaves are loaded. A reduction that needs
  // another's result takes a later sweep, and elements are stored in the last. Column sums take one of their
  // own.
  void find_sweeps(TaskId task) {
    const std::vector<InstanceId>& roots = step_.grouping.groups[task].roots;
    const auto reduces_rows = [&](InstanceId root) {
      return facts_.nodes[flow_.instances[root].node].domain.row_reductions > 0;
    };
    const auto per_row = [&](InstanceId root) { return step_.grouping.level_of[root] == Level::Row; };
    int last = 0;
    for (const InstanceId root : roots) {
      sweep_[root] = 0;
      for (const Leaf& leaf : flow_.leaves_of(flow_.instances[root])) {
        const InstanceId writer = flow_.slots[leaf.slot].instance;
        if (is_made_by(leaf.slot, task))
          sweep_[root] = std::max(sweep_[root], sweep_[writer] + reduces_rows(writer));
      }
      if (reduces_rows(root) || !per_row(root)) last = std::max(last, sweep_[root]);
    }
    for (const InstanceId root : roots) {
      const bool stored = !per_row(root) && step_.stored[flow_.instances[root].first_slot];
      const bool sums_columns = step_.grouping.level_of[root] == Level::Column;
      sweeps_[root] = reduces_rows(root) ? 1u << sweep_[root] : stored ? 1u << (last + sums_columns) : 0;
    }
    for (const InstanceId root : std::views::reverse(roots)) {
      for (const Leaf& leaf : flow_.leaves_of(flow_.instances[root])) {
        const InstanceId writer = flow_.slots[leaf.slot].instance;
        if (is_made_by(leaf.slot, task) && !per_row(writer)) sweeps_[writer] |= sweeps_[root];
      }
    }
  }

  // Those of the first reading, and those read again by later sweeps along a long row.
  std::pair<int64_t, int64_t> bytes_read(TaskId task) {
    const Group& group = step_.grouping.groups[task];
    // A CPU finds even a vocabulary-sized row in its second-level cache.
    const bool rereads = facts_.has_long_rows(group.domain);
    if (rereads) find_sweeps(task);
    reads_.clear();
    for (const InstanceId root : group.roots) {
      for (const Leaf& leaf : flow_.leaves_of(flow_.instances[root])) {
        const bool large = leaf.elements > group.domain.columns && leaf.elements > group.domain.rows;
        if (!is_made_by(leaf.slot, task)) reads_.push_back({leaf, rereads && large ? sweeps_[root] : 0});
      }
    }
    const auto key = [](const Read& read) {
      return std::tuple(read.leaf.slot, read.leaf.path, read.leaf.divisor, -read.leaf.elements);
    };
    std::ranges::sort(reads_, {}, key);
    int64_t once = 0, again = 0;
    for (size_t at = 0; at < reads_.size();) {
      const SlotId slot = reads_[at].leaf.slot;
      int64_t elements = 0;
      uint32_t sweeps = 0;
      for (const Leaf* last = nullptr; at < reads_.size() && reads_[at].leaf.slot == slot;
           last = &reads_[at++].leaf) {
        if (!last || last->path != reads_[at].leaf.path) elements += reads_[at].leaf.elements;
        sweeps |= reads_[at].sweeps;
      }
      const ValueId value = flow_.slots[slot].value;
      const int64_t bytes = bytes_of(value, std::min(elements, facts_.elements[value]));
      once += bytes;
      count_if_own(slot, bytes);
      again += bytes * std::max(0, std::popcount(sweeps) - 1);
    }
    return {once, again};
  }

  // A loop's sums are read before they are written.
  int64_t bytes_added_to(TaskId task) const {
    int64_t bytes = 0;
    for (size_t i = 0; facts_.is_body && i < graph_.outputs.size(); ++i) {
      const NamedValue& output = graph_.outputs[i];
      if (output.accumulated && is_made_by(flow_.outputs[i], task))
        bytes += graph_.type(output.value).bytes();
    }
    return bytes;
  }

  int64_t bytes_written(const Group& group) {
    int64_t bytes = 0;
    for (const InstanceId root : group.roots) {
      SlotId slot = flow_.instances[root].first_slot;
      for (const ValueId result : graph_.nodes[flow_.instances[root].node].results) {
        const int64_t stored = step_.stored[slot] ? bytes_of(result, facts_.elements[result]) : 0;
        bytes += stored;
        count_if_own(slot++, stored);
      }
    }
    return bytes;
  }

  void count_if_own(SlotId slot, int64_t bytes) {
    if (facts_.is_body && step_.lifetime_of_slot[slot] != kNone) own_bytes_ += bytes;
  }

  void list_nodes(TaskId id, Task& task) {
    const Group& group = step_.grouping.groups[id];
    members_.assign(group.roots.begin(), group.roots.end());
    for (size_t at = 0; at < members_.size(); ++at) {
      for (const SlotId slot : flow_.operands_of(flow_.instances[members_[at]])) {
        if (slot == kNone || !flow_.is_inlined(slot) || seen_by_[flow_.slots[slot].instance] == id) continue;
        seen_by_[flow_.slots[slot].instance] = id;
        members_.push_back(flow_.slots[slot].instance);
      }
    }
    std::ranges::sort(members_);
    task.nodes.reserve(members_.size());
    for (const InstanceId member : members_) {
      const NodeFacts& facts = facts_.nodes[flow_.instances[member].node];
      task.nodes.push_back(flow_.instances[member].node);
      task.scalar_ops += facts.cost * std::min(facts.domain.elements, group.domain.elements);
    }
  }

  struct Read {
    Leaf leaf;
    uint32_t sweeps;
  };

  const GraphFacts& facts_;
  const Graph& graph_;
  const FusedStep& step_;
  const Dataflow& flow_;
  // For each instance.
  std::vector<TaskId> seen_by_;
  std::vector<int> sweep_;
  std::vector<uint32_t> sweeps_;
  std::vector<Read> reads_;
  // The task's traffic to a loop body's own buffers.
  int64_t own_bytes_ = 0;
  std::vector<InstanceId> members_;
  std::map<std::tuple<const Graph*, const Graph*, int64_t>, std::shared_ptr<const std::vector<Task>>> loops_;
};

}  // namespace

void measure_tasks(const GraphFacts& facts, FusedStep& step) {
  TaskMeter meter(facts, step);
  step.plan.tasks.reserve(step.grouping.groups.size());
  for (TaskId task = 0; task < std::ssize(step.grouping.groups); ++task)
    step.plan.tasks.push_back(meter.measure(task));
}

}  // namespace cutline
