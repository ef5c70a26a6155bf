#include "passes/fuse/step_plan.h"

#include "passes/fuse/fused_step.h"

namespace cutline {

FusedStep fuse_step(const GraphFacts& facts, const Schedule& schedule) {
  FusedStep step{.flow = trace_dataflow(facts, schedule)};
  step.grouping = group_roots(facts, step.flow);
  place_buffers(facts, step);
  measure_tasks(facts, step);
  return step;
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
  return profile;
}

std::vector<Lifetime> alive_at(const StepPlan& step, TaskId moment) {
  std::vector<bool> overwritten(step.lifetimes.size());
  for (const Lifetime& lifetime : step.lifetimes) {
    if (lifetime.first == moment && lifetime.overwrites != kNone) overwritten[lifetime.overwrites] = true;
  }
  std::vector<Lifetime> alive;
  for (size_t i = 0; i < step.lifetimes.size(); ++i) {
    const Lifetime& lifetime = step.lifetimes[i];
    if (lifetime.first <= moment && moment <= lifetime.last && !overwritten[i]) alive.push_back(lifetime);
  }
  return alive;
}

StepPlanner::StepPlanner(const Graph& graph, const Hardware& hardware)
    : facts_(std::make_unique<GraphFacts>(graph, hardware)) {}

StepPlanner::~StepPlanner() = default;

StepPlan StepPlanner::plan(const Schedule& schedule) const { return fuse_step(*facts_, schedule).plan; }

}  // namespace cutline
