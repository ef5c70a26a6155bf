// Finds the best candidate within a budget while evaluating few of them, and in such a way that a larger
// budget never gets a worse one.
#pragma once

#include <functional>

#include "passes/cut/evaluator.h"

namespace cutline {

// Candidates from the least memory to the most, and so from the slowest to the fastest, by some model.
struct Series {
  int size = 0;
  std::function<Recipe(int)> recipe;
};

struct Candidate {
  Recipe recipe;
  // The peak or the saved bytes, whichever the budget limits.
  int64_t size = 0;
  Rank rank;
  Totals totals;
};

// Nothing that is evaluated before best_within() depends on the budget.
class BudgetSearch {
 public:
  // `measure` is the total that the budget limits. Candidates that save more than `most_saved` are passed
  // over. `evaluator` must outlive the search.
  BudgetSearch(const Evaluator& evaluator, int64_t Totals::* measure, Series series,
               std::optional<int64_t> most_saved);

  void offer(Recipe recipe);
  // The same for one that has been evaluated.
  void admit(Candidate fresh);
  // Offers about `count` evenly spaced members, both ends among them.
  void offer_members(const Series& series, int count);
  // Offers the cuts that differ in one value from those on the front, until none is new or `most` are
  // evaluated.
  void offer_neighbours(int most);

  // The candidates offered that no other beats on both size and rank, smallest first.
  const std::vector<Candidate>& front() const { return front_; }
  // The best of the front, or a better member of the series. Nothing if the front's first does not fit.
  std::optional<Candidate> best_within(int64_t budget) const;

 private:
  std::optional<Candidate> candidate_of(Recipe recipe) const;

  const Evaluator& evaluator_;
  int64_t Totals::* measure_;
  Series series_;
  std::optional<int64_t> most_saved_;
  std::vector<Candidate> front_;
};

}  // namespace cutline
