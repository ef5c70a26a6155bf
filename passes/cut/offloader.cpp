#include "passes/cut/offloader.h"

#include <algorithm>

namespace cutline {
namespace {

// Each copy has its price, so a stage that offloads only a part passes over values under this share of its
// largest.
constexpr int64_t kSmallBesideLargest = 16;

}  // namespace

Offloader::Offloader(const CutProblem& problem, const Stages& stages, const StepPlanner& planner,
                     Target target, int64_t host_memory)
    : stages_(stages),
      planner_(planner),
      host_memory_(target == Target::Cuda ? host_memory : 0),
      stays_(problem.storage.size()),
      marks_(problem.storage.size()) {
  const Graph& graph = problem.graph;
  for (const auto* results : {&graph.outputs, &graph.gradients}) {
    for (const NamedValue& result : *results) {
      if (problem.storage[result.value] != kNone) stays_[problem.storage[result.value]] = true;
    }
  }
  for (const Node& node : graph.nodes) {
    // What a pass has added on a marked node's behalf, such as a copy of its operand, has no mark of its own.
    if (target != Target::Cuda || graph.offload(node) == Offload::Free || node.recompute == Recompute::Free)
      continue;
    for (const ValueId result : node.results) {
      const ValueId base = problem.storage[result];
      if (base != kNone && problem.wanted[base] && !stays_[base])
        marks_[base] = std::max(marks_[base], graph.offload(node));
    }
  }
}

int64_t Offloader::required_bytes() const {
  int64_t bytes = 0;
  for (ValueId value = 0; value < marks_.size(); ++value)
    bytes += marks_[value] == Offload::Must ? pinned_bytes(value) : 0;
  return bytes;
}

Offloading Offloader::choose(const std::vector<ValueId>& saved, const Recipe& recipe) const {
  Offloading chosen{.peak = recipe.seeks_lowest_peak ? 0 : Offloading::kAnyPeak};
  if (host_memory_ == 0) return chosen;
  int64_t room = host_memory_;
  const auto take = [&](ValueId value, std::vector<ValueId>& list) {
    if (pinned_bytes(value) > room) return false;
    room -= pinned_bytes(value);
    list.push_back(value);
    return true;
  };
  for (const Offload mark : {Offload::Must, Offload::Prefer}) {
    if (mark == Offload::Prefer && recipe.passes_over_preferences) break;
    for (const ValueId value : saved) {
      if (marks_[value] == mark) take(value, chosen.values);
    }
  }
  if (recipe.offloaded_shares.empty()) return chosen;

  std::vector<std::vector<ValueId>> by_stage(stages_.count);
  for (const ValueId value : saved) {
    if (!stays_[value] && marks_[value] == Offload::Free) by_stage[stages_.last_use[value]].push_back(value);
  }
  // A value goes whole or not at all, so what one stage leaves of its share passes to the next.
  double owed = 0;
  for (int stage = 0; stage < stages_.count; ++stage) {
    const double share = recipe.offloaded_shares[stage];
    std::vector<ValueId>& values = by_stage[stage];
    if (share == 0) continue;
    std::ranges::stable_sort(values, std::greater(), [&](ValueId value) { return pinned_bytes(value); });
    for (const ValueId value : values) owed += share * static_cast<double>(pinned_bytes(value));
    for (const ValueId value : values) {
      const auto bytes = static_cast<double>(pinned_bytes(value));
      const bool is_small = pinned_bytes(value) * kSmallBesideLargest < pinned_bytes(values[0]);
      if (share < 1 && (2 * owed < bytes || is_small)) continue;
      if (take(value, recipe.seeks_lowest_peak ? chosen.if_needed : chosen.values)) owed -= bytes;
    }
  }
  return chosen;
}

}  // namespace cutline
