#include "passes/cut/evaluator.h"

#include <algorithm>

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

Evaluator::Evaluator(const CutProblem& problem, const Hardware& hardware, Device device,
                     const CutOptions& options)
    : problem_(problem),
      hardware_(hardware),
      device_(std::move(device)),
      objective_(options.objective),
      stages_(find_stages(problem)),
      scheduler_(problem, stages_),
      planner_(problem.graph, hardware),
      offloader_(problem, stages_, planner_, hardware.target, options.host_memory) {}

Choice Evaluator::evaluate(const Recipe& recipe) const { return evaluate(recipe, true); }

Choice Evaluator::evaluate(const Recipe& recipe, bool offloads) const {
  Choice choice{.schedule = scheduler_.schedule(recipe)};
  choice.saved = saved_by(problem_, choice.schedule.backward);
  if (offloads) choice.schedule.offloading = offloader_.choose(choice.saved, recipe);
  choice.step = planner_.plan(choice.schedule);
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
  count_transfers(choice);
  return choice;
}

// The schedule is left with just the values that go, from which compilation reaches the same transfers.
void Evaluator::count_transfers(Choice& choice) const {
  Offloading& offloading = choice.schedule.offloading;
  Totals& totals = choice.totals;
  std::vector<bool> goes(offloading.values.empty() && offloading.if_needed.empty() ? 0
                                                                                   : problem_.bytes.size());
  for (const Transfer& transfer : choice.step.transfers) {
    const Lifetime& lifetime = choice.step.lifetimes[transfer.lifetime];
    totals.seconds += link().beside_copy(static_cast<double>(lifetime.bytes)) + transfer.stall;
    totals.stalled_seconds += transfer.stall;
    goes[lifetime.value] = true;
  }
  offloading.values.insert(offloading.values.end(), offloading.if_needed.begin(), offloading.if_needed.end());
  offloading.if_needed.clear();
  std::erase_if(offloading.values, [&](ValueId value) { return !goes[value]; });
  if (offloading.peak != Offloading::kAnyPeak) offloading.peak = totals.peak_bytes;
  totals.saved_bytes -= bytes_of(problem_, offloading.values);
}

int64_t Evaluator::saved_bytes(const Recipe& recipe) const {
  const std::vector<ValueId> saved = saved_by(problem_, scheduler_.schedule(recipe).backward);
  return bytes_of(problem_, saved) - bytes_of(problem_, offloader_.choose(saved, recipe).values);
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
