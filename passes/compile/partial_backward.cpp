#include "passes/compile/partial_backward.h"

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>

#include "compiler/ir/builder.h"
#include "passes/fuse/facts.h"

namespace cutline {
namespace {

// Which tangents a value depends on, as bits.
enum Source : uint8_t { Absent = 1, Present = 2 };
using Sources = std::vector<uint8_t>;

Sources body_inputs(const Node& loop, const Sources& sources) {
  Sources given;
  for (const ValueId operand : loop.operands) given.push_back(sources[operand]);
  return given;
}

// For each value, given those of the inputs. An effect happens whatever is absent.
Sources trace_sources(const Graph& graph, const Sources& inputs) {
  Sources sources(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) sources[graph.inputs[i].value] = inputs[i];
  for (const Node& node : graph.nodes) {
    uint8_t all = 0;
    for (const ValueId operand : node.operands) all |= sources[operand];
    for (const ValueId result : node.results) sources[result] = all && node.pinned() ? uint8_t{Present} : all;
    const auto* loop = node.as<op::Loop>();
    if (!loop || all == 0) continue;
    const Sources inner = trace_sources(*loop->body, body_inputs(node, sources));
    for (size_t i = 0; i < node.results.size(); ++i)
      sources[node.results[i]] = inner[loop->body->outputs[i].value];
  }
  return sources;
}

// Whether the node treats the operand as a gradient, so that nothing and zeros mean the same to it. A
// hand-written backward may also scale one gradient by a function of another.
bool is_linear_in(const Node& node, size_t operand) {
  const auto* elementwise = node.as<op::Elementwise>();
  if (!elementwise) return true;
  return elementwise->fn == Fn::Add || elementwise->fn == Fn::Sub ||
         (elementwise->fn == Fn::Select && operand > 0);
}

// Copies nodes into another graph, in the order in which it is given them.
class Pruner {
 public:
  // Makes what stands for storage that no copied node has made.
  using Supplier = std::function<ValueId(ValueId)>;

  Pruner(const Graph& old, const Sources& inputs, Graph& graph, Supplier supply)
      : old_(old),
        sources_(trace_sources(old, inputs)),
        is_computed_(old.values.size()),
        latest_(old.values.size(), kNone),
        builder_(graph),
        supply_(std::move(supply)) {
    graph.name = old.name;
    graph.origins = old.origins;
    for (const Node& node : std::views::reverse(old.nodes)) {
      const bool runs = !is_dropped(node), from_zeros = runs && is_absent(node);
      for (size_t i = 0; runs && i < node.operands.size(); ++i) {
        if (from_zeros || !is_linear_in(node, i)) is_computed_[node.operands[i]] = true;
      }
    }
  }

  bool is_absent(ValueId value) const { return sources_[value] == Absent; }

  void copy(const Node& node) {
    if (node.kind() == OpKind::View || node.kind() == OpKind::Generator || is_dropped(node)) return;
    Op op = node.op;
    std::vector<ValueId> operands;
    if (auto* loop = std::get_if<op::Loop>(&op)) {
      operands = prune_loop(node, *loop);
    } else {
      for (const ValueId operand : node.operands)
        operands.push_back(value(operand, node.kind() == OpKind::Call));
    }
    std::vector<TensorType> types;
    types.reserve(node.results.size());
    for (const ValueId result : node.results) types.push_back(old_.type(result));
    builder_.set_origin(node.origin, node.recompute);
    const std::vector<ValueId> results = builder_.add(std::move(op), std::move(operands), std::move(types));
    for (size_t i = 0; i < results.size(); ++i) latest_[node.results[i]] = alike(node.results[i], results[i]);
  }

  // NOLINTNEXTLINE(misc-no-recursion): legalisation bounds a chain of views.
  ValueId value(ValueId old, bool in_memory = false) {
    const Node* node = old_.producer(old);
    if (node && node->kind() == OpKind::View) {
      const ValueId operand = value(node->operands[0], in_memory);
      const auto [view, fresh] = views_.try_emplace({old, operand});
      if (fresh) view->second = alike(old, builder_.add_one(node->op, {operand}, old_.type(old)));
      return view->second;
    }
    if (latest_[old] != kNone) return latest_[old];
    if (!is_absent(old)) {
      const bool is_generated = node && node->kind() == OpKind::Generator;
      return latest_[old] =
                 alike(old, is_generated ? builder_.add_one(node->op, {}, old_.type(old)) : supply_(old));
    }
    const ValueId zeros = alike(old, builder_.splat(int64_t{0}, old_.type(old)));
    return in_memory ? builder_.copy(zeros) : zeros;
  }

 private:
  ValueId alike(ValueId old, ValueId fresh) const {
    builder_.graph().values[fresh].sizes = old_.values[old].sizes;
    return fresh;
  }

  bool is_absent(const Node& node) const {
    return !node.pinned() && std::ranges::all_of(node.results, [&](ValueId one) { return is_absent(one); });
  }

  bool is_dropped(const Node& node) const {
    return is_absent(node) &&
           std::ranges::none_of(node.results, [&](ValueId one) { return is_computed_[one]; });
  }

  // Gives the operands that are left.
  std::vector<ValueId> prune_loop(const Node& node, op::Loop& loop) {
    const Sources given = body_inputs(node, sources_);
    std::vector<ValueId> operands;
    std::vector<int> dims;
    for (size_t i = 0; i < given.size(); ++i) {
      if (given[i] == Absent) continue;
      operands.push_back(value(node.operands[i], /*in_memory=*/true));
      dims.push_back(loop.operand_dims[i]);
    }
    if (operands.size() == given.size()) return operands;
    loop.operand_dims = std::move(dims);
    loop.body = pruned_body(*loop.body, given);
    if (loop.tail) loop.tail = pruned_body(*loop.tail, given);
    return operands;
  }

  static std::shared_ptr<const Graph> pruned_body(const Graph& old, const Sources& given) {
    auto body = std::make_shared<Graph>();
    std::map<ValueId, ValueId> inputs;
    Pruner pruner(old, given, *body, [&](ValueId input) { return inputs.at(input); });
    for (size_t i = 0; i < given.size(); ++i) {
      if (given[i] == Absent) continue;
      const GraphInput& input = old.inputs[i];
      inputs[input.value] = pruner.builder_.input(old.values[input.value].name, old.type(input.value),
                                                  input.role, input.strides);
    }
    for (const Node& node : old.nodes) pruner.copy(node);
    body->outputs = old.outputs;
    for (NamedValue& output : body->outputs) output.value = pruner.value(output.value, /*in_memory=*/true);
    return body;
  }

  const Graph& old_;
  Sources sources_;
  // Absent, but needed as it would be with tangents of zero.
  std::vector<bool> is_computed_;
  std::vector<ValueId> latest_;
  // By the old view and the new operand, which differs each time that its storage is recomputed.
  std::map<std::pair<ValueId, ValueId>, ValueId> views_;
  Builder builder_;
  Supplier supply_;
};

}  // namespace

PartialBackward without_tangents(const GraphFacts& facts, const Schedule& schedule,
                                 std::span<const std::string> absent) {
  const Graph& old = facts.graph;
  PartialBackward partial;
  Builder builder(partial.graph);
  std::map<ValueId, ValueId> supplied;
  const auto add_input = [&](ValueId value, Role role) {
    supplied[value] = builder.input(old.label(value), old.type(value), role, facts.layouts[value]->strides);
  };

  Sources inputs;
  for (const GraphInput& input : old.inputs) {
    const bool is_absent = std::ranges::count(absent, old.label(input.value)) > 0;
    inputs.push_back(input.role != Role::Tangent ? 0 : is_absent ? Absent : Present);
    if (!is_absent) add_input(input.value, input.role);
  }
  // The caller owns outputs, so backward may not free or overwrite them.
  for (const NamedValue& output : old.outputs) {
    if (!supplied.contains(facts.storage[output.value])) add_input(facts.storage[output.value], Role::Data);
  }

  std::vector<bool> is_forward;
  Pruner pruner(old, inputs, partial.graph, [&](ValueId value) {
    if (supplied.contains(value)) return supplied[value];
    is_forward.resize(partial.graph.nodes.size());
    is_forward.push_back(true);
    const op::LibraryCall saved{
        .routine = Routine::External, .name = "saved", .result_strides = {facts.layouts[value]->strides}};
    builder.set_origin(old.producer(value)->origin);
    return supplied[value] = builder.add_one(saved, {}, old.type(value));
  });
  for (const NodeId id : schedule.backward) pruner.copy(old.nodes[id]);
  for (NamedValue gradient : old.gradients) {
    if (pruner.is_absent(gradient.value)) continue;
    gradient.value = pruner.value(gradient.value);
    partial.graph.gradients.push_back(std::move(gradient));
  }

  is_forward.resize(partial.graph.nodes.size());
  for (NodeId id = 0; id < std::ssize(is_forward); ++id)
    (is_forward[id] ? partial.schedule.forward : partial.schedule.backward).push_back(id);
  partial.saved_as.resize(partial.graph.values.size(), kNone);
  for (const auto& [value, stand_in] : supplied) partial.saved_as[stand_in] = value;
  return partial;
}

}  // namespace cutline
