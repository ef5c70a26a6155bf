#include "passes/compile/action_writer.h"

#include <algorithm>

#include <fmt/core.h>

#include "passes/fuse/loop_body.h"
#include "passes/kernels/signature.h"
#include "runtime/process_table.h"

namespace cutline {
namespace {

TensorRef as_matrices(TensorRef tensor, bool transposed) {
  if (transposed) {
    std::swap(tensor.type.shape.back(), tensor.type.shape[tensor.type.rank() - 2]);
    std::swap(tensor.strides.back(), tensor.strides[tensor.type.rank() - 2]);
  }
  Matrices matrices = cutline::as_matrices(tensor.type.shape, tensor.strides).value();
  return {
      std::move(tensor.address), {tensor.type.dtype, std::move(matrices.shape)}, std::move(matrices.strides)};
}

// Each argument's buffer is its place among the task's addresses.
struct Described {
  size_t size() const {
    size_t bytes = 0;
    for (const BoundKernel& bound : kernels) bytes += 2 * bound.kernel.instrs.size() * sizeof(kernel::Instr);
    return bytes;
  }

  std::vector<BoundKernel> kernels;
};

Described described(const TaskContext& context, TaskId task, const TaskSignature& signature) {
  const auto describe = [&] {
    Described fresh{describe_task(context, task)};
    for (BoundKernel& bound : fresh.kernels) {
      for (Address& argument : bound.arguments) argument = {.buffer = signature.place_of(argument)};
    }
    return fresh;
  };
  // Many tasks are the same at a new size, or in a backward that lacks some tangents.
  static ProcessTable<Described> table;
  return context.sizes.any() ? table.get(signature.bytes, describe) : describe();
}

}  // namespace

action::Launch ProgramTables::launch(BoundKernel bound) {
  std::string key = to_text(bound.kernel);
  for (const Size size : bound.kernel.geometry.sizes()) key += fmt::format(" {}", size.varying);
  const auto [entry, fresh] =
      kernel_numbers_.try_emplace(std::move(key), static_cast<int32_t>(kernels_.size()));
  if (fresh) kernels_.push_back(std::move(bound.kernel));
  return {entry->second, std::move(bound.arguments), std::move(bound.scalars)};
}

std::vector<action::Launch> ProgramTables::launches(const TaskContext& context, TaskId task) {
  const TaskSignature signature = signature_of(context, task);
  const auto [entry, fresh] = tasks_.try_emplace(signature.bytes);
  if (fresh) {
    Described all = described(context, task, signature);
    for (BoundKernel& bound : all.kernels) entry->second.push_back(launch(std::move(bound)));
  }
  std::vector<action::Launch> launches = entry->second;
  for (action::Launch& each : launches) {
    for (Address& argument : each.arguments) argument = signature.addresses.at(argument.buffer);
  }
  return launches;
}

int64_t ProgramTables::check_number(const std::string& node, const op::CheckIndex& check) {
  const auto [entry, fresh] =
      check_numbers_.try_emplace({node, check.size, check.cause}, std::ssize(checks_));
  if (fresh) checks_.push_back({node, check.size, check.cause});
  return entry->second;
}

Address Places::address_of(const FusedStep& step, SlotId slot) const {
  const int32_t lifetime = step.lifetime_of_slot[slot];
  return lifetime == kNone ? callers.at(slot) : lifetimes[lifetime];
}

Places assign_buffers(const GraphFacts& facts, const FusedStep& step, std::vector<int64_t>& buffer_bytes) {
  const Graph& graph = facts.graph;
  const auto new_buffer = [&](int64_t bytes) {
    buffer_bytes.push_back(bytes);
    return Address{.buffer = static_cast<BufferId>(buffer_bytes.size() - 1)};
  };
  Places places;
  for (SlotId slot = 0; slot < std::ssize(graph.inputs); ++slot)
    places.callers[slot] = new_buffer(facts.bytes[graph.inputs[slot].value]);
  for (const auto& [slot, input] : step.in_input) places.callers[slot] = places.callers[input];
  for (const Lifetime& lifetime : step.plan.lifetimes) {
    places.lifetimes.push_back(lifetime.overwrites == kNone ? new_buffer(lifetime.bytes)
                                                            : places.lifetimes[lifetime.overwrites]);
  }
  return places;
}

ActionWriter::ActionWriter(const GraphFacts& facts, const FusedStep& step, Places places,
                           ProgramTables& tables, size_t depth, std::span<const Sizes> inputs)
    : facts_(facts),
      graph_(facts.graph),
      step_(step),
      sizes_(facts.graph, inputs),
      places_(std::move(places)),
      tables_(tables),
      depth_(depth) {}

Address ActionWriter::address_of(SlotId slot) const { return places_.address_of(step_, slot); }

TensorRef ActionWriter::tensor(SlotId slot, ValueId value) const {
  const Layout& layout = facts_.layouts[value].value();
  TensorRef tensor{address_of(slot), graph_.type(value), layout.strides};
  if (facts_.elements[value] > 0) tensor.address.offset += layout.offset * size_of(tensor.type.dtype);
  return tensor;
}

std::optional<Address> ActionWriter::workspace(TaskId task) const {
  const int32_t lifetime = step_.workspace_of_task[task];
  return lifetime == kNone ? std::nullopt : std::optional(places_.lifetimes[lifetime]);
}

void ActionWriter::write(TaskId task, std::vector<Action>& actions) const {
  const Instance& first = step_.flow.instances[step_.grouping.groups[task].roots[0]];
  switch (step_.plan.tasks[task].kind) {
    case TaskKind::Matmul:
      actions.push_back({matmul(task, first)});
      break;
    case TaskKind::External:
      actions.push_back({external(first)});
      break;
    case TaskKind::Loop:
      write_loop(task, first, actions);
      break;
    case TaskKind::Fused:
      const TaskContext context{facts_,
                                step_,
                                sizes_,
                                [&](SlotId slot) { return address_of(slot); },
                                [&](const Node& node) {
                                  return tables_.check_number(graph_.origin_name(node),
                                                              *node.as<op::CheckIndex>());
                                },
                                tables_.has_clusters()};
      for (action::Launch& launch : tables_.launches(context, task)) actions.push_back({std::move(launch)});
  }
}

action::Matmul ActionWriter::matmul(TaskId task, const Instance& instance) const {
  const Node& node = graph_.nodes[instance.node];
  const auto operand = [&](size_t i) {
    return tensor(step_.flow.operands_of(instance)[i], node.operands[i]);
  };
  const TensorRef result = tensor(instance.first_slot, node.result());
  // A result that is wanted by columns is the transposed product of the transposed operands.
  const bool swapped = as_matrices(result, false).strides[2] != 1;
  return {.lhs = as_matrices(operand(swapped ? 1 : 0), swapped),
          .rhs = as_matrices(operand(swapped ? 0 : 1), swapped),
          .result = as_matrices(result, swapped),
          .bias = node.operands.size() > 2 ? std::optional(operand(2).address) : std::nullopt,
          .accumulate = is_accumulated(facts_, node.result()),
          .workspace = workspace(task)};
}

action::External ActionWriter::external(const Instance& instance) const {
  const Node& node = graph_.nodes[instance.node];
  action::External call{.node = graph_.origin_name(node), .op = std::string(name_of(node.op))};
  for (size_t i = 0; i < node.operands.size(); ++i)
    call.operands.push_back(tensor(step_.flow.operands_of(instance)[i], node.operands[i]));
  SlotId slot = instance.first_slot;
  // The host fills the results of a call in pieces, so it is given them as further operands.
  for (const ValueId result : node.results)
    (node.is_in_pieces() ? call.operands : call.results).push_back(tensor(slot++, result));
  return call;
}

void ActionWriter::write_loop(TaskId task, const Instance& instance, std::vector<Action>& actions) const {
  const Node& node = graph_.nodes[instance.node];
  const op::Loop& loop = *node.as<op::Loop>();
  for (int32_t i = 0; i < std::ssize(node.results); ++i) {
    if (loop.result_dims[i] != op::kWhole || facts_.elements[node.results[i]] == 0) continue;
    const TensorRef total = tensor(instance.first_slot + i, node.results[i]);
    actions.push_back(
        {tables_.launch(describe_zero_fill(facts_, total, sizes_.of(graph_, node.results[i])))});
  }
  const int64_t trips = loop.extent / loop.chunk;
  if (trips > 0) actions.push_back({action::Loop{trips, loop_body(task, instance, *loop.body, 0, true)}});
  if (!loop.tail) return;
  for (Action& each : loop_body(task, instance, *loop.tail, trips * loop.chunk, false))
    actions.push_back(std::move(each));
}

std::vector<Action> ActionWriter::loop_body(TaskId task, const Instance& instance, const Graph& body,
                                            int64_t start, bool moves) const {
  const Node& node = graph_.nodes[instance.node];
  const op::Loop& loop = *node.as<op::Loop>();
  const PlannedBody& planned = *facts_.bodies.at(&body);
  const auto chunk_of = [&](TensorRef tensor, int dim) {
    if (dim == op::kWhole || tensor.type.elements() == 0) return tensor.address;
    const int64_t stride = tensor.strides[dim] * size_of(tensor.type.dtype);
    tensor.address.offset += start * stride;
    if (moves) {
      tensor.address.loop_strides.resize(depth_);
      tensor.address.loop_strides.push_back(loop.extent / loop.chunk > 1 ? loop.chunk * stride : 0);
    }
    return tensor.address;
  };
  Places places;
  std::vector<Sizes> inputs;
  for (SlotId i = 0; i < std::ssize(node.operands); ++i) {
    Sizes& shape = inputs.emplace_back(sizes_.of(graph_, node.operands[i]));
    if (const int dim = loop.operand_dims[i]; dim != op::kWhole)
      shape[dim] = Size::opaque(body.type(body.inputs[i].value).shape[dim], shape[dim].varies());
    places.callers[i] =
        chunk_of(tensor(step_.flow.operands_of(instance)[i], node.operands[i]), loop.operand_dims[i]);
  }
  for (int32_t i = 0; i < std::ssize(node.results); ++i) {
    places.callers[planned.step.flow.outputs[i]] =
        chunk_of(tensor(instance.first_slot + i, node.results[i]), loop.result_dims[i]);
  }
  for (const int64_t offset : planned.arena.offsets) {
    places.lifetimes.push_back(workspace(task).value_or(Address{}));
    places.lifetimes.back().offset += offset;
  }
  const ActionWriter writer(planned.facts, planned.step, std::move(places), tables_, depth_ + moves, inputs);
  std::vector<Action> actions;
  for (TaskId inner = 0; inner < std::ssize(planned.step.plan.tasks); ++inner) writer.write(inner, actions);
  return actions;
}

}  // namespace cutline
