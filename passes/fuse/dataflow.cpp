#include "passes/fuse/dataflow.h"

#include <algorithm>

#include "runtime/error.h"

namespace cutline {
namespace {

// Bounds on one inlined expression. They bound a kernel's size, and the depth to which its builder recurses.
constexpr int kMostInlinedCost = 400;
constexpr int kMostInlinedLeaves = 14;
constexpr int kMostRepeatedCost = 6;

class DataflowTracer {
 public:
  explicit DataflowTracer(const GraphFacts& facts)
      : facts_(facts), graph_(facts.graph), latest_(graph_.values.size(), kNone) {}

  Dataflow trace(const Schedule& schedule) {
    const size_t length = schedule.forward.size() + schedule.backward.size();
    flow_.instances.reserve(length);
    flow_.slots.reserve(graph_.inputs.size() + length + length / 8);
    flow_.operands.reserve(2 * length);
    flow_.leaves.reserve(3 * length);
    for (const GraphInput& input : graph_.inputs) add_slot(input.value, kNone);

    append(schedule.forward, Pass::Forward);
    // Last, when nothing reads the old contents any more.
    for (const Update& update : graph_.updates) append(graph_.values[update.value].producer, Pass::Forward);
    for (const Update& update : graph_.updates) flow_.updates.push_back(hand_out(update.value));
    for (const NamedValue& output : graph_.outputs) flow_.outputs.push_back(hand_out(output.value));
    append(schedule.backward, Pass::Backward);
    for (const NamedValue& gradient : graph_.gradients) flow_.gradients.push_back(hand_out(gradient.value));

    for (InstanceId id = std::ssize(flow_.instances); id-- > 0;) note_reads(id);
    for (InstanceId id = 0; id < std::ssize(flow_.instances); ++id) {
      if (!flow_.instances[id].live) continue;
      collect_leaves(flow_.instances[id]);
      flow_.instances[id].root = is_root(id);
    }
    return std::move(flow_);
  }

 private:
  void add_slot(ValueId value, InstanceId instance) {
    latest_[value] = static_cast<SlotId>(flow_.slots.size());
    flow_.slots.push_back({.value = value, .instance = instance});
  }

  SlotId latest(ValueId storage) const {
    if (latest_[storage] == kNone)
      fail_internally(fmt::format("a schedule needs '{}' before computing it", graph_.label(storage)));
    return latest_[storage];
  }

  SlotId hand_out(ValueId value) {
    const SlotId slot = latest(facts_.storage[value]);
    flow_.slots[slot].in_memory = true;
    flow_.instances[flow_.slots[slot].instance].live = true;
    return slot;
  }

  void append(const std::vector<NodeId>& nodes, Pass pass) {
    for (const NodeId node : nodes) {
      const NodeFacts& facts = facts_.nodes[node];
      if (facts.kind != OpKind::View && facts.kind != OpKind::Generator && !facts.writes_back)
        append(node, pass);
    }
  }

  void append(NodeId node, Pass pass) {
    const auto id = static_cast<InstanceId>(flow_.instances.size());
    const std::span<const Edge> edges = facts_.edges_of(node);
    const bool call = facts_.nodes[node].kind == OpKind::Call;
    flow_.instances.push_back({.node = node,
                               .pass = pass,
                               .live = call && graph_.nodes[node].pinned(),
                               .first_slot = static_cast<SlotId>(flow_.slots.size()),
                               .first_operand = static_cast<int32_t>(flow_.operands.size()),
                               .operand_count = static_cast<int32_t>(edges.size()),
                               .calls_before = calls_});
    calls_ += call;
    for (const Edge& edge : edges)
      flow_.operands.push_back(edge.storage == kNone ? kNone : latest(edge.storage));
    for (const ValueId result : graph_.nodes[node].results) add_slot(result, id);
  }

  InstanceId sink_of(InstanceId id) const {
    const Instance& instance = flow_.instances[id];
    if (facts_.nodes[instance.node].kind != OpKind::Pointwise) return id;
    const Slot& slot = flow_.slots[instance.first_slot];
    return slot.in_memory || slot.sink == kNone ? id : slot.sink;
  }

  // Called for the last instance first.
  void note_reads(InstanceId id) {
    const Instance& reader = flow_.instances[id];
    if (!reader.live) return;
    const NodeFacts& facts = facts_.nodes[reader.node];
    const std::span<const SlotId> operands = flow_.operands_of(reader);
    const bool many_parts = operands.size() > kMostInlinedParts && graph_.nodes[reader.node].as<op::Concat>();
    const InstanceId sink = sink_of(id);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i] == kNone) continue;
      Slot& slot = flow_.slots[operands[i]];
      slot.sink = slot.readers == 0 || slot.sink == sink ? sink : kNone;
      slot.readers += i == 0 || operands[i - 1] != operands[i];
      slot.last_reader = std::max(slot.last_reader, id);
      slot.read_repeatedly |= many_parts || facts_.edges_of(reader.node)[i].repeats;
      if (slot.instance == kNone) continue;
      Instance& writer = flow_.instances[slot.instance];
      writer.live = true;
      slot.in_memory |= facts.kind == OpKind::Call || facts.writes_back || writer.pass != reader.pass;
      // A copy that is read many times over was made for its layout.
      slot.in_memory |= facts_.edges_of(reader.node)[i].repeats && is_copy(graph_, graph_.nodes[writer.node]);
    }
  }

  void add_leaf(Instance& instance, const Leaf& leaf) {
    for (Leaf& known : std::span(flow_.leaves).subspan(instance.first_leaf)) {
      if (known.slot != leaf.slot || known.divisor != leaf.divisor || known.path != leaf.path) continue;
      known.elements = std::max(known.elements, leaf.elements);
      return;
    }
    flow_.leaves.push_back(leaf);
    ++instance.leaf_count;
  }

  void collect_leaves(Instance& instance) {
    instance.first_leaf = static_cast<int32_t>(flow_.leaves.size());
    instance.cost = facts_.nodes[instance.node].cost;
    const std::span<const SlotId> operands = flow_.operands_of(instance);
    const std::span<const Edge> edges = facts_.edges_of(instance.node);
    for (size_t i = 0; i < operands.size(); ++i) {
      const Edge& edge = edges[i];
      if (operands[i] == kNone || (i > 0 && edges[i - 1].view == edge.view &&
                                   edges[i - 1].divisor == edge.divisor && edge.divisor != kIrregular))
        continue;
      const uint32_t path = edge.divisor == kIrregular ? edge.view + 1 : 0;
      if (!flow_.is_inlined(operands[i])) {
        add_leaf(instance, {operands[i], path, edge.divisor, edge.elements});
        continue;
      }
      const Instance& inlined = flow_.instances[flow_.slots[operands[i]].instance];
      instance.cost += inlined.cost;
      for (int32_t at = 0; at < inlined.leaf_count; ++at) {
        const Leaf leaf = flow_.leaves[inlined.first_leaf + at];
        add_leaf(instance, {leaf.slot, path ? leaf.path * 1000003 + path : leaf.path,
                            leaf.divisor * edge.divisor, std::min(leaf.elements, edge.elements)});
      }
    }
  }

  // Its readers share one computation of it then, where a root would need a kernel of its own.
  bool is_broadcast_into_one_kernel(const Slot& slot) const {
    return slot.sink != kNone &&
           facts_.nodes[flow_.instances[slot.sink].node].domain.elements > facts_.elements[slot.value];
  }

  // Whether it is the last step for each short row, such as a loss, before those results are reduced.
  bool ends_short_rows(const Instance& instance) const {
    const Slot& slot = flow_.slots[instance.first_slot];
    if (facts_.nodes[flow_.instances[slot.last_reader].node].kind != OpKind::Looped) return false;
    return std::ranges::any_of(flow_.leaves_of(instance), [&](const Leaf& leaf) {
      if (flow_.slots[leaf.slot].instance == kNone || leaf.divisor != 1) return false;
      const Instance& writer = flow_.instances[flow_.slots[leaf.slot].instance];
      const Domain& rows = facts_.nodes[writer.node].domain;
      return rows.row_reductions > 0 && rows.columns <= kLongestShortRow && writer.pass == instance.pass &&
             writer.calls_before == instance.calls_before;
    });
  }

  // New contents for a small part of an input, made from that input. Once stored, they can go in in place.
  bool is_part_of_update(const Instance& instance) const {
    if (graph_.updates.empty()) return false;
    const Slot& slot = flow_.slots[instance.first_slot];
    const Node& reader = graph_.nodes[flow_.instances[slot.last_reader].node];
    if (!reader.has(ChangesBase)) return false;
    return 2 * facts_.elements[slot.value] <= facts_.elements[reader.result()] &&
           std::ranges::any_of(flow_.leaves_of(instance), [&](const Leaf& leaf) {
             return std::ranges::count(graph_.updates, flow_.slots[leaf.slot].value, &Update::input) > 0;
           });
  }

  bool is_root(InstanceId id) const {
    const Instance& instance = flow_.instances[id];
    if (facts_.nodes[instance.node].kind != OpKind::Pointwise) return true;
    const Slot& slot = flow_.slots[instance.first_slot];
    if (slot.in_memory || instance.cost > kMostInlinedCost || instance.leaf_count > kMostInlinedLeaves)
      return true;
    if (is_part_of_update(instance)) return true;
    if (slot.read_repeatedly && instance.cost > kMostRepeatedCost) return true;

    int64_t read = 0, dying = 0;
    for (const Leaf& leaf : flow_.leaves_of(instance)) {
      const Slot& source = flow_.slots[leaf.slot];
      read += leaf.elements * size_of(graph_.type(source.value).dtype);
      if (source.instance != kNone && source.last_reader <= id) dying += facts_.bytes[source.value];
    }
    // A quarter to spare, for row statistics and weights that are read along with a tensor of the same size.
    const int64_t own = facts_.bytes[slot.value] + facts_.bytes[slot.value] / 4;
    const bool rereads = read > own && !is_broadcast_into_one_kernel(slot);
    if (slot.readers > 1 && (rereads || instance.cost > facts_.hardware.scalar_ops_per_round_trip))
      return true;
    if (read > 2 * own && ends_short_rows(instance)) return true;
    // Waiting for a reader beyond a call would keep more memory alive than the result takes.
    return dying > own && flow_.instances[slot.last_reader].calls_before != instance.calls_before;
  }

  const GraphFacts& facts_;
  const Graph& graph_;
  std::vector<SlotId> latest_;
  int32_t calls_ = 0;
  Dataflow flow_;
};

}  // namespace

Dataflow trace_dataflow(const GraphFacts& facts, const Schedule& schedule) {
  return DataflowTracer(facts).trace(schedule);
}

}  // namespace cutline
