#include "passes/cut/partitioner.h"

#include <algorithm>

#include "passes/cut/cut_state.h"
#include "passes/cut/peak_series.h"
#include "passes/cut/pytorch_model.h"
#include "passes/cut/saved_series.h"
#include "runtime/error.h"

namespace cutline {
namespace {

// Effort is counted in solves and evaluations, never in seconds, so that every machine reaches the same plan.
constexpr int kHullSolves = 32;
constexpr int kPeakMembers = 24;
// The model may misjudge which of the lowest plans is the lowest.
constexpr int kLowestMembers = 4;
// A shorter chain offers too few plans by itself.
constexpr int kEnoughStages = 8;
// Graphs of up to this many nodes also get a local search, in which this many nodes are evaluated in all.
constexpr int kSmallGraph = 600, kLocalSearchNodes = 100'000;

}  // namespace

Partitioner::Partitioner(const Graph& graph, const Hardware& hardware, const Device& device,
                         CutOptions options, const Trace* trace)
    : options_(std::move(options)),
      trace_(trace),
      problem_(graph, !options_.rewrites(), trace),
      costs_(traffic_costs(problem_, device, options_)),
      network_(problem_),
      evaluator_(problem_, hardware, device, options_.objective) {}

Choice Partitioner::pick(std::optional<int64_t> peak) {
  if (!peak || options_.model == CutModel::Pytorch) return fastest();
  if (options_.saved_bytes && fastest().totals.saved_bytes > *options_.saved_bytes) return fastest();
  const std::optional<Candidate> best = *peak == kSmallestPeak ? std::nullopt : peaks().best_within(*peak);
  return evaluator_.evaluate(best ? best->recipe : peaks().front().front().recipe);
}

std::vector<Choice> Partitioner::frontier() {
  if (!fits(fastest().totals, std::nullopt, options_.saved_bytes)) return {};
  if (options_.model == CutModel::Pytorch) return {fastest()};
  std::vector<Choice> choices;
  for (const Candidate& candidate : peaks().front()) choices.push_back(evaluator_.evaluate(candidate.recipe));
  return choices;
}

std::vector<Candidate> Partitioner::candidates() {
  if (options_.model == CutModel::Pytorch || !fits(fastest().totals, std::nullopt, options_.saved_bytes))
    return {};
  const Hull hull = find_hull(problem_, network_, costs_, kHullSolves);
  const Series series = saved_bytes_series(problem_, costs_, hull);
  BudgetSearch search(evaluator_, &Totals::saved_bytes, series, options_.saved_bytes);
  search.offer({.cut = hull.vertices.front().cut});
  search.offer({.cut = hull.vertices.back().cut});
  search.offer_members(series, kPeakMembers);
  std::vector<Candidate> all = peaks().front();
  all.insert(all.end(), search.front().begin(), search.front().end());
  return all;
}

std::optional<Candidate> Partitioner::candidate(const Recipe& recipe) const {
  if (std::ranges::any_of(recipe.replays,
                          [&](const StageReplay& one) { return one.stage >= evaluator_.stages().count; }))
    return std::nullopt;
  const Choice choice = evaluator_.evaluate(recipe);
  const std::optional<Rank> rank = evaluator_.rank(choice);
  if (!rank || !fits(choice.totals, std::nullopt, options_.saved_bytes)) return std::nullopt;
  return Candidate{.recipe = recipe, .rank = *rank, .totals = choice.totals};
}

const Choice& Partitioner::fastest() {
  if (fastest_) return *fastest_;
  if (options_.model == CutModel::Pytorch) return fastest_.emplace(pytorch_choice());
  return fastest_.emplace(options_.saved_bytes ? within_saved_bytes(*options_.saved_bytes)
                                               : without_budget());
}

Choice Partitioner::saving(const std::vector<ValueId>& values) const {
  return evaluator_.evaluate({.cut = cut_saving(problem_, values)});
}

Choice Partitioner::saving_everything() const {
  Cut cut = problem_.offered;
  for (ValueId value = 0; value < cut.size(); ++value)
    cut[value] = cut[value] && problem_.place_of(value) == Place::Forward;
  return evaluator_.evaluate({.cut = std::move(cut)});
}

Choice Partitioner::default_cut() const {
  return evaluator_.evaluate({.cut = network_.solve(traffic_costs(problem_, evaluator_.device(), {}))});
}

Choice Partitioner::pytorch_choice() const {
  Cut cut = cut_saving(problem_, saved_by_pytorch(problem_, trace_, options_.base()));
  for (ValueId value = 0; value < cut.size(); ++value) cut[value] = cut[value] && problem_.may_save(value);
  Choice choice = evaluator_.evaluate({.cut = std::move(cut)});
  if (!evaluator_.rank(choice))
    throw UserError("the pytorch model's cut breaks a binding recompute mark; try the traffic model");
  return choice;
}

Choice Partitioner::within_saved_bytes(int64_t budget) {
  const Hull hull = find_hull(problem_, network_, costs_, kHullSolves);
  const Series series = saved_bytes_series(problem_, costs_, hull);
  BudgetSearch search(evaluator_, &Totals::saved_bytes, series, std::nullopt);
  search.offer({.cut = hull.vertices.front().cut});
  search.offer({.cut = hull.vertices.back().cut});
  if (const int neighbours = neighbours_to_evaluate()) {
    search.offer_members(series, neighbours / 2);
    search.offer_neighbours(neighbours);
  }
  std::optional<Candidate> best = search.best_within(budget);
  if (!best) return evaluator_.evaluate(search.front().front().recipe);
  const double marks = static_cast<double>(best->rank.broken_marks) * costs_.surcharge_per_mark;
  const double cost = std::max(CutState(problem_, costs_, best->recipe.cut).cost() - marks, 0.0);
  fastest_recipe_ = std::move(best->recipe);
  Choice choice = evaluator_.evaluate(fastest_recipe_);
  Choice::Gap& gap =
      choice.gap.emplace(Choice::Gap{cost, std::clamp(hull.lower_bound(budget) - marks, 0.0, cost)});
  if (options_.objective == Objective::Flops) {
    const auto flops = static_cast<double>(choice.totals.recomputed_flops);
    const double slack = (gap.cost - gap.lower_bound + costs_.all_seconds) / costs_.surcharge_per_flop;
    gap = {flops, flops == 0 ? 0 : std::max(flops - slack, 0.0)};
  }
  return choice;
}

const BudgetSearch& Partitioner::peaks() {
  if (peaks_) return *peaks_;
  const Series series = peak_memory_series(evaluator_, network_, costs_, options_.saved_bytes);
  BudgetSearch& search = peaks_.emplace(evaluator_, &Totals::peak_bytes, series, options_.saved_bytes);
  search.offer(options_.saved_bytes ? fastest_recipe_ : Recipe{.cut = network_.solve(costs_)});
  search.offer_members(series, kPeakMembers);
  for (int member = 1; member < std::min(kLowestMembers, series.size); ++member)
    search.offer(series.recipe(member));
  const int neighbours = neighbours_to_evaluate();
  if (evaluator_.stages().count < kEnoughStages || neighbours > 0) {
    const Hull hull = find_hull(problem_, network_, costs_, kHullSolves);
    search.offer_members(saved_bytes_series(problem_, costs_, hull), kPeakMembers);
    search.offer_neighbours(neighbours);
  }
  return search;
}

int Partitioner::neighbours_to_evaluate() const {
  const int nodes =
      std::ranges::count_if(problem_.place, [](Place place) { return place != Place::Nowhere; });
  return nodes <= kSmallGraph ? kLocalSearchNodes / std::max(nodes, 1) : 0;
}

bool fits(const Totals& totals, std::optional<int64_t> peak, std::optional<int64_t> saved_bytes) {
  return (peak.value_or(kSmallestPeak) == kSmallestPeak || totals.peak_bytes <= *peak) &&
         totals.saved_bytes <= saved_bytes.value_or(totals.saved_bytes);
}

}  // namespace cutline
