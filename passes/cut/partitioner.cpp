#include "passes/cut/partitioner.h"

#include <algorithm>
#include <ranges>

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
// Under a budget on saved bytes, this many cuts are tried with each of these shares offloaded.
constexpr size_t kOffloadingMembers = 6;
constexpr double kOffloadedShares[] = {0.125, 0.25, 0.5, 0.75, 1};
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
      evaluator_(problem_, hardware, device, options_) {}

Choice Partitioner::pick(std::optional<int64_t> peak) {
  if (!peak || options_.model == CutModel::Pytorch) return fastest();
  if (options_.saved_bytes && fastest().totals.saved_bytes > *options_.saved_bytes) return fastest();
  std::optional<Candidate> best;
  for (const BudgetSearch& search : peaks()) {
    std::optional<Candidate> found = *peak == kSmallestPeak ? std::nullopt : search.best_within(*peak);
    if (found && (!best || found->rank < best->rank)) best = std::move(found);
  }
  return evaluator_.evaluate(best ? best->recipe : peak_front().front().recipe);
}

std::vector<Choice> Partitioner::frontier() {
  if (!fits(fastest().totals, std::nullopt, options_.saved_bytes)) return {};
  if (options_.model == CutModel::Pytorch) return {fastest()};
  std::vector<Choice> choices;
  for (const Candidate& candidate : peak_front()) choices.push_back(evaluator_.evaluate(candidate.recipe));
  return choices;
}

std::vector<Candidate> Partitioner::candidates() {
  if (options_.model == CutModel::Pytorch || !fits(fastest().totals, std::nullopt, options_.saved_bytes))
    return {};
  const Hull hull = find_hull(problem_, network_, costs_, kHullSolves);
  const Series series = saved_bytes_series(problem_, costs_, hull);
  BudgetSearch search = search_of_saved_bytes(hull, series);
  search.offer_members(series, kPeakMembers);
  std::vector<Candidate> all;
  const auto add = [&](const BudgetSearch& one) {
    all.insert(all.end(), one.front().begin(), one.front().end());
  };
  std::ranges::for_each(peaks(), add);
  add(search);
  for (size_t i = 0, count = evaluator_.offloader().has_preferences() ? all.size() : 0; i < count; ++i) {
    Recipe recipe = all[i].recipe;
    recipe.passes_over_preferences = true;
    if (std::optional<Candidate> one = candidate(recipe)) all.push_back(*std::move(one));
  }
  // Other graphs share the host, so one that takes less of it stays even if it is slower.
  for (const Recipe& recipe : offloading_recipes(search, hull)) {
    if (std::optional<Candidate> one = candidate(recipe)) all.push_back(*std::move(one));
  }
  std::erase_if(all,
                [&](const Candidate& one) { return !fits(one.totals, std::nullopt, options_.saved_bytes); });
  return all;
}

std::optional<Candidate> Partitioner::candidate(const Recipe& recipe) const {
  if (std::ranges::any_of(recipe.replays,
                          [&](const StageReplay& one) { return one.stage >= evaluator_.stages().count; }))
    return std::nullopt;
  if (!recipe.offloaded_shares.empty() && std::ssize(recipe.offloaded_shares) != evaluator_.stages().count)
    return std::nullopt;
  const Choice choice = evaluator_.evaluate(recipe);
  std::optional<Rank> rank = evaluator_.rank(choice);
  if (!rank || !fits(choice.totals, std::nullopt, options_.saved_bytes)) return std::nullopt;
  rank->broken_marks += recipe.passes_over_preferences;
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
  return evaluator_.evaluate_on_device({.cut = std::move(cut)});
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
  BudgetSearch search = search_of_saved_bytes(hull, series);
  if (const int neighbours = neighbours_to_evaluate()) {
    search.offer_members(series, neighbours / 2);
    search.offer_neighbours(neighbours);
  }
  std::optional<Candidate> best = search.best_within(budget);
  if (evaluator_.offloader().host_memory() > 0) {
    search.offer_members(series, kPeakMembers);
    for (Recipe& recipe : offloading_recipes(search, hull)) search.offer(std::move(recipe));
    std::optional<Candidate> other = search.best_within(budget);
    if (other && (!best || other->rank < best->rank)) best = std::move(other);
  }
  if (!best) return evaluator_.evaluate(search.front().front().recipe);
  const double marks = static_cast<double>(best->rank.broken_marks) * costs_.surcharge_per_mark;
  const double cost = std::max(CutState(problem_, costs_, best->recipe.cut).cost() - marks, 0.0);
  fastest_recipe_ = std::move(best->recipe);
  Choice choice = evaluator_.evaluate(fastest_recipe_);
  // The bound knows nothing of the host.
  if (evaluator_.offloader().host_memory() > 0) return choice;
  Choice::Gap& gap =
      choice.gap.emplace(Choice::Gap{cost, std::clamp(hull.lower_bound(budget) - marks, 0.0, cost)});
  if (options_.objective == Objective::Flops) {
    const auto flops = static_cast<double>(choice.totals.recomputed_flops);
    const double slack = (gap.cost - gap.lower_bound + costs_.all_seconds) / costs_.surcharge_per_flop;
    gap = {flops, flops == 0 ? 0 : std::max(flops - slack, 0.0)};
  }
  return choice;
}

BudgetSearch Partitioner::search_of_saved_bytes(const Hull& hull, const Series& series) const {
  BudgetSearch search(evaluator_, &Totals::saved_bytes, series, std::nullopt);
  search.offer({.cut = hull.vertices.front().cut});
  search.offer({.cut = hull.vertices.back().cut});
  return search;
}

// Offloading is no reason to go against a mark, so it starts from the cuts that obey most.
std::vector<Recipe> Partitioner::offloading_recipes(BudgetSearch& search, const Hull& hull) const {
  const std::vector<Candidate>& front = search.front();
  if (evaluator_.offloader().host_memory() == 0 || front.empty()) return {};
  // The smallest of those is on the hull.
  if (front.front().rank.broken_marks > front.back().rank.broken_marks) {
    for (const Hull::Vertex& vertex : hull.vertices) search.offer({.cut = vertex.cut});
  }
  const std::span obeying(std::ranges::find(front, front.back().rank.broken_marks,
                                            [](const Candidate& one) { return one.rank.broken_marks; }),
                          front.end());
  const size_t count = std::min(obeying.size(), kOffloadingMembers);
  std::vector<Recipe> recipes;
  for (size_t i = 0; i < count; ++i) {
    for (const double share : kOffloadedShares) {
      Recipe& recipe =
          recipes.emplace_back(obeying[i * (obeying.size() - 1) / std::max<size_t>(count - 1, 1)].recipe);
      recipe.offloaded_shares.assign(evaluator_.stages().count, share);
    }
  }
  return recipes;
}

const std::vector<BudgetSearch>& Partitioner::peaks() {
  if (!peaks_.empty()) return peaks_;
  const auto [on_device, offloading] = peak_memory_series(evaluator_, network_, costs_, options_.saved_bytes);
  const auto offer_series = [](BudgetSearch& search, const Series& series) {
    search.offer_members(series, kPeakMembers);
    for (int member = 1; member < std::min(kLowestMembers, series.size); ++member)
      search.offer(series.recipe(member));
  };
  BudgetSearch plain(evaluator_, &Totals::peak_bytes, on_device, options_.saved_bytes);
  const Recipe first = options_.saved_bytes ? fastest_recipe_ : Recipe{.cut = network_.solve(costs_)};
  plain.offer(first);
  offer_series(plain, on_device);
  const int neighbours = neighbours_to_evaluate();
  const bool is_small = evaluator_.stages().count < kEnoughStages || neighbours > 0;
  if (is_small) {
    const Hull hull = find_hull(problem_, network_, costs_, kHullSolves);
    plain.offer_members(saved_bytes_series(problem_, costs_, hull), kPeakMembers);
    plain.offer_neighbours(neighbours);
  }
  peaks_.push_back(std::move(plain));
  if (offloading.size == 0) return peaks_;

  BudgetSearch search(evaluator_, &Totals::peak_bytes, offloading, options_.saved_bytes);
  search.offer(first);
  offer_series(search, offloading);
  // The chain's model leaves out the memory that copies in flight take, so only the evaluator can tell
  // whether waiting for them pays.
  const auto with_other_waits = [&](int index) {
    Recipe recipe = offloading.recipe(index);
    recipe.seeks_lowest_peak = !recipe.seeks_lowest_peak;
    return recipe;
  };
  offer_series(search, {offloading.size, with_other_waits});
  for (const Candidate& candidate : peaks_[0].front() | std::views::take(is_small ? kPeakMembers : 1)) {
    Recipe recipe = candidate.recipe;
    recipe.offloaded_shares.assign(evaluator_.stages().count, 1);
    recipe.seeks_lowest_peak = true;
    search.offer(std::move(recipe));
  }
  peaks_.push_back(std::move(search));
  return peaks_;
}

std::vector<Candidate> Partitioner::peak_front() {
  BudgetSearch both = peaks().front();
  for (const BudgetSearch& search : peaks() | std::views::drop(1)) {
    for (const Candidate& candidate : search.front()) both.admit(candidate);
  }
  return both.front();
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
