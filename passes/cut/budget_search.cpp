#include "passes/cut/budget_search.h"

#include <algorithm>
#include <map>
#include <unordered_set>

namespace cutline {
namespace {

// How many cuts that are not on the front the local search may start from.
constexpr int kMostDetours = 24;

// The cuts that save or recompute one value more than `choice` does. What a value is recomputed from is
// either saved in its place or recomputed too.
std::vector<Cut> neighbours_of(const CutProblem& problem, const Choice& choice) {
  const Cut cut = cut_saving(problem, choice.saved);
  std::vector<Cut> found;
  for (const ValueId value : choice.saved) {
    Cut& without = found.emplace_back(cut);
    without[value] = false;
    Cut earlier = without;
    for (const ValueId operand : problem.reads[problem.producer(value)])
      earlier[operand] = problem.wanted[operand] && problem.may_save(operand);
    found.push_back(std::move(earlier));
  }
  for (const NodeId id : choice.schedule.backward) {
    for (const ValueId value : problem.graph.nodes[id].results) {
      if (problem.wanted[value] && problem.may_save(value)) found.emplace_back(cut)[value] = true;
    }
  }
  return found;
}

}  // namespace

BudgetSearch::BudgetSearch(const Evaluator& evaluator, int64_t Totals::* measure, Series series,
                           std::optional<int64_t> most_saved)
    : evaluator_(evaluator), measure_(measure), series_(std::move(series)), most_saved_(most_saved) {}

std::optional<Candidate> BudgetSearch::candidate_of(Recipe recipe) const {
  const Choice choice = evaluator_.evaluate(recipe);
  const std::optional<Rank> rank = evaluator_.rank(choice);
  if (!rank || (most_saved_ && choice.totals.saved_bytes > *most_saved_)) return std::nullopt;
  return Candidate{std::move(recipe), choice.totals.*measure_, *rank, choice.totals};
}

void BudgetSearch::offer(Recipe recipe) {
  if (std::optional<Candidate> candidate = candidate_of(std::move(recipe))) admit(std::move(*candidate));
}

void BudgetSearch::admit(Candidate fresh) {
  const auto covers = [](const Candidate& a, const Candidate& b) {
    return a.size <= b.size && a.rank <= b.rank;
  };
  if (std::ranges::any_of(front_, [&](const Candidate& old) { return covers(old, fresh); })) return;
  std::erase_if(front_, [&](const Candidate& old) { return covers(fresh, old); });
  const auto place = std::ranges::upper_bound(front_, fresh.size, {}, &Candidate::size);
  front_.insert(place, std::move(fresh));
}

void BudgetSearch::offer_members(const Series& series, int count) {
  count = std::min(count, series.size);
  for (int i = 0; i < count; ++i)
    offer(series.recipe(int64_t{i} * (series.size - 1) / std::max(count - 1, 1)));
}

void BudgetSearch::offer_neighbours(int most) {
  std::unordered_set<Cut> expanded, offered;
  // What missed the front, smallest first. The lowest peak often lies beyond a plateau of equal ones.
  std::multimap<std::pair<int64_t, Rank>, Cut> runners_up;
  for (int detours = 0; offered.size() < most;) {
    const auto next = std::ranges::find_if(front_, [&](const Candidate& candidate) {
      return candidate.recipe.replays.empty() && !expanded.contains(candidate.recipe.cut);
    });
    const bool is_detour = next == front_.end();
    if (is_detour && (runners_up.empty() || detours == kMostDetours)) return;
    const Cut start = is_detour ? runners_up.extract(runners_up.begin()).mapped() : next->recipe.cut;
    const Choice choice = evaluator_.evaluate({.cut = start});
    // Many cuts come to the same saved values.
    const bool is_new = expanded.insert(cut_saving(evaluator_.problem(), choice.saved)).second;
    expanded.insert(start);
    if (!is_new) continue;
    detours += is_detour;
    for (const Cut& cut : neighbours_of(evaluator_.problem(), choice)) {
      if (!offered.insert(cut).second) continue;
      std::optional<Candidate> candidate = candidate_of({.cut = cut});
      if (candidate) runners_up.emplace(std::pair(candidate->size, candidate->rank), cut);
      if (candidate) admit(std::move(*candidate));
    }
  }
}

// Bisects the series. The model that ordered it is not the evaluator, so a smaller member may turn out faster
// than a larger one. The budget therefore decides the way only at a member whose rank lies between those of
// the last such members on either side. Any other is passed over, in the same direction for every budget.
std::optional<Candidate> BudgetSearch::best_within(int64_t budget) const {
  const auto above = std::ranges::upper_bound(front_, budget, {}, &Candidate::size);
  if (above == front_.begin()) return std::nullopt;
  Candidate best = above[-1];
  if (above == front_.end()) return best;

  int64_t too_large = above->size;
  Rank too_good = above->rank;
  for (int low = 0, high = series_.size; low < high;) {
    const int middle = (low + high) / 2;
    std::optional<Candidate> member = candidate_of(series_.recipe(middle));
    if (!member || member->size >= too_large || member->rank < too_good) {
      high = middle;
    } else if (member->size <= best.size || member->rank >= best.rank) {
      low = middle + 1;
    } else if (member->size <= budget) {
      best = std::move(*member);
      low = middle + 1;
    } else {
      too_large = member->size;
      too_good = member->rank;
      high = middle;
    }
  }
  return best;
}

}  // namespace cutline
