#include "passes/compile.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/codegen/codegen.h"
#include "passes/compile/action_writer.h"
#include "passes/compile/index_bounds.h"
#include "passes/compile/partial_backward.h"
#include "passes/compile/transfer_writer.h"
#include "runtime/cuda/gpu.h"
#include "runtime/error.h"
#include "runtime/strided.h"

namespace cutline {
namespace {

void check_compilable(const Graph& graph, const Schedule& schedule, const CompileOptions& options) {
  for (const GraphInput& input : graph.inputs) {
    const bool is_updated = std::ranges::count(graph.updates, input.value, &Update::input) > 0;
    if (is_updated && may_overlap(graph.type(input.value).shape, input.strides)) {
      throw UserError("input '{}' is updated, but its strides make elements share memory",
                      graph.label(input.value));
    }
  }
  for (const auto* pass : {&schedule.forward, &schedule.backward}) {
    for (const NodeId id : *pass) {
      const Node& node = graph.nodes[id];
      if (node.is_opaque()) {
        if (options.host_runs_opaque_ops) continue;
        throw UserError("node '{}': op '{}' can be planned around but not compiled", graph.origin_name(node),
                        name_of(node.op));
      }
      for (const auto* values : {&node.operands, &node.results}) {
        for (const ValueId value : *values) {
          if (!is_float8(graph.type(value).dtype)) continue;
          throw UserError("node '{}': {} can be planned for but not compiled", graph.origin_name(node),
                          name_of(graph.type(value).dtype));
        }
      }
    }
  }
}

// The buffers that backward takes from forward, with the value in each.
std::map<BufferId, ValueId> saved_values(const GraphFacts& facts, const FusedStep& step) {
  std::vector<int64_t> buffer_bytes;
  const Places places = assign_buffers(facts, step, buffer_bytes);
  const Dataflow& flow = step.flow;
  std::map<BufferId, ValueId> saved;
  const auto note = [&](SlotId slot) {
    const InstanceId writer = flow.slots[slot].instance;
    if (writer == kNone ? facts.graph.inputs[slot].role != Role::Tangent
                        : flow.instances[writer].pass == Pass::Forward)
      saved[places.address_of(step, slot).buffer] = flow.slots[slot].value;
  };
  for (const Instance& instance : flow.instances) {
    if (!instance.live || !instance.root || instance.pass != Pass::Backward) continue;
    for (const Leaf& leaf : flow.leaves_of(instance)) note(leaf.slot);
  }
  std::ranges::for_each(flow.gradients, note);
  return saved;
}

// Gives each input and each lifetime a buffer, and writes the actions that allocate, compute and free.
class ProgramWriter {
 public:
  ProgramWriter(const GraphFacts& facts, const FusedStep& step, ProgramTables& tables)
      : facts_(facts),
        graph_(facts.graph),
        step_(step),
        lifetimes_(step.plan.lifetimes),
        writer_(facts, step, place_tensors(), tables) {}

  Program write(bool forward_only) {
    const std::vector<std::optional<int64_t>> bounds = index_bounds(graph_);
    for (SlotId slot = 0; slot < std::ssize(graph_.inputs); ++slot) {
      const GraphInput& input = graph_.inputs[slot];
      program_.inputs.push_back(
          {.name = graph_.label(input.value),
           .role = input.role,
           .tensor = writer_.tensor(slot, input.value),
           .default_value = input.default_value,
           .index_bound = bounds[input.value],
           .updated = std::ranges::count(graph_.updates, input.value, &Update::input) > 0});
    }
    program_.outputs = results(graph_.outputs, step_.flow.outputs);
    if (!forward_only) program_.gradients = results(graph_.gradients, step_.flow.gradients);
    write_passes(forward_only);
    for (const auto& [buffer, value] : saved_values(facts_, step_)) {
      program_.saved.push_back(buffer);
      program_.saved_tensors.push_back(
          {{.buffer = buffer}, graph_.type(value), facts_.layouts[value]->strides});
    }
    program_.name = graph_.name;
    program_.peak_bytes = step_.plan.peak_bytes;
    return std::move(program_);
  }

 private:
  Places place_tensors() {
    Places places = assign_buffers(facts_, step_, program_.buffer_bytes);
    for (const Address& address : places.lifetimes) buffers_.push_back(address.buffer);
    return places;
  }

  std::vector<Output> results(const std::vector<NamedValue>& values, const std::vector<SlotId>& slots) const {
    std::vector<Output> outputs;
    outputs.reserve(values.size());
    for (size_t i = 0; i < values.size(); ++i)
      outputs.push_back({values[i].name, writer_.tensor(slots[i], values[i].value)});
    return outputs;
  }

  void write_passes(bool forward_only) {
    const std::vector<Task>& tasks = step_.plan.tasks;
    std::vector<std::vector<BufferId>> born(tasks.size()), dying(tasks.size());
    for (size_t id = 0; id < lifetimes_.size(); ++id) {
      const Lifetime& lifetime = lifetimes_[id];
      // An external call allocates and frees its own.
      if (lifetime.use == BufferUse::Workspace && tasks[lifetime.first].kind == TaskKind::External) continue;
      if (lifetime.overwrites != kNone) std::erase(dying[lifetime.first], buffers_[id]);
      if (lifetime.overwrites == kNone && !allocates_results(tasks[lifetime.first]))
        born[lifetime.first].push_back(buffers_[id]);
      if (lifetime.use != BufferUse::Output && lifetime.use != BufferUse::Gradient)
        dying[lifetime.last].push_back(buffers_[id]);
    }
    TransferWriter transfers(step_.plan, buffers_);
    TaskId task = 0;
    for (const Pass pass : {Pass::Forward, Pass::Backward}) {
      if (forward_only && pass == Pass::Backward) break;
      std::vector<Action>& actions = pass == Pass::Forward ? program_.forward : program_.backward;
      for (; task < std::ssize(tasks) && tasks[task].pass == pass; ++task) {
        transfers.write_before(task, pass, actions);
        for (const BufferId buffer : born[task]) actions.push_back({action::Allocate{buffer}});
        writer_.write(task, actions);
        for (const BufferId buffer : dying[task]) actions.push_back({action::Free{buffer}});
      }
      if (pass == Pass::Forward) transfers.write_before(task, pass, actions);
    }
  }

  bool allocates_results(const Task& task) const {
    return task.kind == TaskKind::External && !graph_.nodes[task.nodes.back()].is_in_pieces();
  }

  const GraphFacts& facts_;
  const Graph& graph_;
  const FusedStep& step_;
  const std::vector<Lifetime>& lifetimes_;
  Program program_;
  // For each lifetime.
  std::vector<BufferId> buffers_;
  ActionWriter writer_;
};

// The same values come from the host, in no more memory than the whole backward takes.
Offloading offloading_of(const PartialBackward& partial, const Offloading& whole, const StepPlan& plan) {
  Offloading offloading{.peak = profile_of(plan).backward_peak};
  const std::set<ValueId> offloaded(whole.values.begin(), whole.values.end());
  for (ValueId value = 0; value < std::ssize(partial.saved_as); ++value) {
    if (offloaded.contains(partial.saved_as[value])) offloading.values.push_back(value);
  }
  // There the outputs are inputs, which do not count.
  for (const Lifetime& lifetime : plan.lifetimes)
    offloading.peak -= lifetime.use == BufferUse::Output ? lifetime.bytes : 0;
  return offloading;
}

Program write_program(const GraphFacts& facts, const FusedStep& step, const CompileOptions& options) {
  ProgramTables tables(arch_number(options.arch) >= kFirstArchWithClusters);
  Program program = ProgramWriter(facts, step, tables).write(options.forward_only);
  program.checks = tables.checks();
  program.target = options.hardware.target;
  program.arch = options.arch;
  if (options.dump) {
    std::string text;
    for (size_t i = 0; i < tables.kernels().size(); ++i)
      text += fmt::format("kernel {}: {}\n", i, to_text(tables.kernels()[i]));
    options.dump("kernels.scalar", text);
  }
  generate_code(tables.kernels(),
                {.cache = options.cache, .dump = options.dump, .sizes_vary = has_varying_sizes(facts.graph)},
                program);
  return program;
}

}  // namespace

Program compile(const Graph& graph, const Schedule& schedule, const CompileOptions& options) {
  check_compilable(graph, schedule, options);
  const GraphFacts facts(graph, options.hardware);
  return write_program(facts, fuse_step(facts, schedule), options);
}

PartialProgram compile_backward(const Graph& graph, const Schedule& schedule,
                                std::span<const std::string> absent_tangents, const CompileOptions& options) {
  const GraphFacts whole(graph, options.hardware);
  std::map<ValueId, size_t> positions;
  const FusedStep whole_step = fuse_step(whole, schedule);
  for (const auto& [buffer, value] : saved_values(whole, whole_step))
    positions.emplace(value, positions.size());

  PartialBackward partial = without_tangents(whole, schedule, absent_tangents);
  partial.schedule.offloading = offloading_of(partial, schedule.offloading, whole_step.plan);
  const GraphFacts facts(partial.graph, options.hardware);
  const FusedStep step = fuse_step(facts, partial.schedule);
  PartialProgram compiled{.program = write_program(facts, step, options)};
  for (const auto& [buffer, value] : saved_values(facts, step)) {
    const auto position = positions.find(partial.saved_as[value]);
    ensure(position != positions.end(), "a part of backward reads what forward does not save");
    compiled.saved_positions.push_back(position->second);
  }
  return compiled;
}

}  // namespace cutline
