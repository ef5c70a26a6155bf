#include "passes/cut/evaluator.h"

#include <algorithm>

#include "passes/cut/costs.h"

namespace cutline {
namespace {

// Totals of absurd graphs stop here and do not overflow.
void add_capped(int64_t& total, int64_t amount) {
  constexpr int64_t kMost = int64_t{1} << 62;
  total = amount > kMost - total ? kMost : total + amount;
}

int64_t bytes_of(const CutProblem& problem, const std::vector<ValueId>& values) {
  int64_t bytes = 0;
  for (const ValueId value : values) add_capped(bytes, problem.bytes[value]);
  return bytes;
}

void count_repeats(const CutProblem& problem, Choice& choice) {
  std::vector<int> runs(problem.flops.size());
  for (const NodeId id : choice.schedule.forward) {
    ++runs[id];
    add_capped(choice.totals.forward_flops, problem.flops[id]);
  }
  for (const NodeId id : choice.schedule.backward) {
    if (++runs[id] > 1) add_capped(choice.totals.recomputed_flops, problem.flops[id]);
  }
  for (NodeId id = 0; id < runs.size(); ++id) {
    if (runs[id] > 1) choice.recomputed.push_back(id);
  }
}

}  // namespace

Evaluator::Evaluator(const CutProblem& problem, const Hardware& hardware, Device device, Objective objective)
    : problem_(problem),
      device_(std::move(device)),
      objective_(objective),
      stages_(find_stages(problem)),
      scheduler_(problem, stages_),
      planner_(problem.graph, hardware) {}

Choice Evaluator::evaluate(const Recipe& recipe) const {
  Choice choice{.schedule = scheduler_.schedule(recipe)};
  choice.step = planner_.plan(choice.schedule);
  choice.saved = saved_by(problem_, choice.schedule.backward);
  count_repeats(problem_, choice);
  Totals& totals = choice.totals;
  totals.peak_bytes = choice.step.peak_bytes;
  totals.memory = profile_of(choice.step);
  totals.saved_bytes = bytes_of(problem_, choice.saved);
  for (const Task& task : choice.step.tasks) {
    add_capped(totals.traffic_bytes, task.bytes_read + task.bytes_written);
    add_capped(totals.launches, task.launches);
    totals.seconds += seconds_of(task, problem_.graph, device_);
  }
  return choice;
}

int64_t Evaluator::saved_bytes(const Recipe& recipe) const {
  return bytes_of(problem_, saved_by(problem_, scheduler_.schedule(recipe).backward));
}

std::optional<Rank> Evaluator::rank(const Choice& choice) const {
  Rank rank{.flops = objective_ == Objective::Flops ? choice.totals.recomputed_flops : 0,
            .seconds = choice.totals.seconds};
  for (const ValueId value : choice.saved) {
    if (!problem_.may_save(value)) return std::nullopt;
    rank.broken_marks += problem_.keep_mark[value] == Recompute::Prefer;
  }
  for (const NodeId id : choice.recomputed) {
    if (problem_.rerun_mark[id] == Recompute::Never) return std::nullopt;
    rank.broken_marks += problem_.rerun_mark[id] == Recompute::Avoid;
  }
  return rank;
}

}  // namespace cutline
