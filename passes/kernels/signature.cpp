#include "passes/kernels/signature.h"

#include <algorithm>
#include <ranges>

#include "passes/kernels/describe.h"

namespace cutline {
namespace {

class SignatureWriter {
 public:
  explicit SignatureWriter(const TaskContext& context)
      : context_(context), facts_(context.facts), graph_(facts_.graph), flow_(context.step.flow) {}

  TaskSignature run(TaskId task) {
    const Group& group = context_.step.grouping.groups[task];
    const Domain& domain = group.domain;
    put(facts_.hardware.target, facts_.hardware.processors, facts_.hardware.resident_threads,
        facts_.hardware.fewest_blocks, context_.has_clusters);
    put(context_.step.writes[task], context_.sizes.any(), graph_.updates.empty(), facts_.row_lanes,
        facts_.skews(domain.columns), domain.elements, domain.rows, domain.columns, domain.block,
        domain.stride, domain.row_reductions, domain.column_reductions);
    for (const InstanceId root : group.roots) {
      const Instance& instance = flow_.instances[root];
      put(context_.step.grouping.level_of[root]);
      put_instance(instance);
      for (SlotId slot = instance.first_slot; const ValueId result : graph_.nodes[instance.node].results) {
        const bool is_stored = context_.step.stored[slot];
        put(is_stored, is_accumulated(facts_, result));
        if (is_stored) put_memory(slot);
        is_new(slots_, slot++);
      }
    }
    return std::move(signature_);
  }

 private:
  template <typename T>
  void put_one(const T& item) {
    if constexpr (std::ranges::range<T>) {
      put_one(std::ranges::size(item));
      for (const auto& each : item) put_one(each);
    } else if constexpr (std::is_same_v<T, Scalar>) {
      std::visit([&](auto number) { put(item.index(), number); }, item);
    } else if constexpr (std::is_scalar_v<T> || std::is_same_v<T, Size>) {
      signature_.bytes.append(reinterpret_cast<const char*>(&item), sizeof item);
    } else {
      static_assert(std::is_same_v<T, std::shared_ptr<const Graph>>,
                    "only a loop has one, and it is no kernel");
    }
  }
  void put(const auto&... items) { (put_one(items), ...); }

  // Either way it leaves the thing's number.
  bool is_new(std::vector<int32_t>& known, int32_t id) {
    const auto place = std::ranges::find(known, id) - known.begin();
    put(place);
    if (place < std::ssize(known)) return false;
    known.push_back(id);
    return true;
  }

  void put_value(ValueId value) { put(graph_.type(value).dtype, context_.sizes.of(graph_, value)); }

  void put_node(const Node& node) {
    put(node.op.index(), graph_.varies(node), node.operands.size());
    for_each_attribute(node.op, [&](std::string_view /*name*/, const auto& attribute) { put(attribute); });
    const auto* check = node.as<op::CheckIndex>();
    if (check && (!check->cpu_only || facts_.hardware.target == Target::Cpu))
      put(context_.check_number(node));
    for (const ValueId result : node.results) put_value(result);
  }

  void put_memory(SlotId slot) {
    const ValueId value = flow_.slots[slot].value;
    const Address address = context_.address_of(slot);
    const int32_t place = signature_.place_of(address);
    if (place == std::ssize(signature_.addresses)) signature_.addresses.push_back(address);
    put_value(value);
    put(place, alignment_of(address), facts_.layouts[value]->strides);
  }

  // NOLINTNEXTLINE(misc-no-recursion): fusion bounds what is inlined.
  void put_instance(const Instance& instance) {
    const Node& node = graph_.nodes[instance.node];
    put_node(node);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Node* maker = graph_.producer(node.operands[i]);
      for (; maker && maker->kind() == OpKind::View; maker = graph_.producer(maker->operands[0])) {
        put('v');
        put_node(*maker);
      }
      const SlotId slot = flow_.operands_of(instance)[i];
      put(slot == kNone ? 'g' : flow_.is_inlined(slot) ? 'i' : 'm');
      if (slot == kNone) {
        if (is_new(generators_, maker->result())) put_node(*maker);
      } else if (is_new(slots_, slot)) {
        flow_.is_inlined(slot) ? put_instance(flow_.instances[flow_.slots[slot].instance]) : put_memory(slot);
      }
    }
  }

  const TaskContext& context_;
  const GraphFacts& facts_;
  const Graph& graph_;
  const Dataflow& flow_;
  TaskSignature signature_;
  std::vector<int32_t> slots_, generators_;
};

}  // namespace

int32_t TaskSignature::place_of(const Address& address) const {
  return static_cast<int32_t>(std::ranges::find(addresses, address) - addresses.begin());
}

TaskSignature signature_of(const TaskContext& context, TaskId task) {
  return SignatureWriter(context).run(task);
}

}  // namespace cutline
