#include "passes/fuse/step_plan.h"

#include <algorithm>

#include "passes/fuse/fused_step.h"

namespace cutline {

FusedStep fuse_step(const GraphFacts& facts, const Schedule& schedule) {
  FusedStep step{.flow = trace_dataflow(facts, schedule)};
  step.grouping = group_roots(facts, step.flow);
  place_buffers(facts, step);
  measure_tasks(facts, step);
  plan_transfers(facts, schedule.offloading, step);
  return step;
}

double seconds_of(const Task& task, const Graph& graph, const Device& device) {
  const CostModel model(device);
  const auto seconds = [&](const Task& each) {
    Work work{.launches = static_cast<double>(each.launches),
              .bytes = static_cast<double>(each.bytes_read + each.bytes_written),
              .scalar_ops = static_cast<double>(each.scalar_ops),
              .matrix_flops = static_cast<double>(each.matrix_flops),
              .cached_bytes = static_cast<double>(each.bytes_in_cache),
              .serial_steps = static_cast<double>(each.serial_steps)};
    if (each.kind == TaskKind::Fused) return model.seconds_in_kernel(work);
    if (each.matrix_flops > 0) {
      const auto call =
          std::ranges::find_if(task.nodes, [&](NodeId id) { return graph.nodes[id].kind() == OpKind::Call; });
      work.matrix_type = matrix_type_of(graph, graph.nodes[*call]);
    }
    return task.inner && each.kind == TaskKind::Matmul ? model.seconds_in_loop(work) : model.seconds(work);
  };
  if (!task.inner) return seconds(task);
  // A loop's launches do not overlap, so a short chunk's matmul waits for its weights and its sum.
  double total = 0;
  for (const Task& each : *task.inner) total += seconds(each);
  return total;
}

std::string_view name_of(BufferUse use) {
  constexpr std::string_view kNames[] = {"saved",  "recomputed", "temporary",
                                         "output", "gradient",   "workspace"};
  return kNames[static_cast<int>(use)];
}

MemoryProfile profile_of(const StepPlan& step) {
  MemoryProfile profile;
  TaskId forward_tasks = 0;
  for (size_t i = 0; i < step.tasks.size(); ++i) {
    const bool is_forward = step.tasks[i].pass == Pass::Forward;
    int64_t& peak = is_forward ? profile.forward_peak : profile.backward_peak;
    peak = std::max(peak, step.live_bytes[i]);
    forward_tasks += is_forward;
  }
  for (const Lifetime& lifetime : step.lifetimes) {
    if (lifetime.first < forward_tasks &&
        (lifetime.last >= forward_tasks || lifetime.use == BufferUse::Output))
      profile.held += lifetime.bytes;
  }
  for (const Transfer& transfer : step.transfers) {
    if (transfer.pass != Pass::Forward) continue;
    profile.held -= step.lifetimes[transfer.lifetime].bytes;
    profile.host += pinned_size(step.lifetimes[transfer.lifetime].bytes);
  }
  return profile;
}

std::vector<Lifetime> alive_at(const StepPlan& step, TaskId moment) {
  std::vector<bool> is_gone(step.lifetimes.size());
  for (const Lifetime& lifetime : step.lifetimes) {
    if (lifetime.first == moment && lifetime.overwrites != kNone) is_gone[lifetime.overwrites] = true;
  }
  for (const Transfer& transfer : step.transfers) {
    if (transfer.freed <= moment && moment < transfer.issued) is_gone[transfer.lifetime] = true;
  }
  std::vector<Lifetime> alive;
  for (size_t i = 0; i < step.lifetimes.size(); ++i) {
    const Lifetime& lifetime = step.lifetimes[i];
    if (lifetime.first <= moment && moment <= lifetime.last && !is_gone[i]) alive.push_back(lifetime);
  }
  return alive;
}

StepPlanner::StepPlanner(const Graph& graph, const Hardware& hardware)
    : facts_(std::make_unique<GraphFacts>(graph, hardware)) {}

StepPlanner::~StepPlanner() = default;

StepPlan StepPlanner::plan(const Schedule& schedule) const { return fuse_step(*facts_, schedule).plan; }

int64_t StepPlanner::bytes_of(ValueId value) const { return facts_->bytes[value]; }

}  // namespace cutline
