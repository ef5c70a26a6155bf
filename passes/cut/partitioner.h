// Chooses what a step saves, what it offloads or recomputes, and in what order. docs/cost-model.md and
// docs/budgets.md describe the method.
#pragma once

#include "passes/cut/budget_search.h"
#include "passes/cut/evaluator.h"
#include "passes/cut/hull.h"
#include "passes/cut/network.h"

namespace cutline {

class Partitioner {
 public:
  // `graph` is legalised for `hardware`, and like `trace` must outlive the partitioner. The options' peak is
  // not read: pick() takes one.
  Partitioner(const Graph& graph, const Hardware& hardware, const Device& device, CutOptions options,
              const Trace* trace = nullptr);

  const CutProblem& problem() const { return problem_; }

  // Why no cut obeys the binding marks. If there is a reason, nothing may be picked.
  std::optional<std::string> conflict() const { return network_.conflict(costs_); }

  // The pinned memory that the values which must be offloaded take. If the options give less, nothing may be
  // picked either.
  int64_t required_host_bytes() const { return evaluator_.offloader().required_bytes(); }

  // The best plan within `peak` and the options' saved bytes or, if none is, the nearest: see fits(). Later
  // calls reuse the search.
  Choice pick(std::optional<int64_t> peak);

  // The trade-off, by increasing peak and decreasing time. Each plan is what pick() gives for its peak. Empty
  // if no cut saves little enough.
  std::vector<Choice> frontier();

  // The candidates that are best for their peak or for what they save, within the options' saved bytes.
  std::vector<Candidate> candidates();
  // A recipe for a graph with the same nodes. Nothing if it breaks a mark or the options' saved bytes here.
  std::optional<Candidate> candidate(const Recipe& recipe) const;
  Choice evaluate(const Recipe& recipe) const { return evaluator_.evaluate(recipe); }

  // The plan that saves these values, as schedule_saving() takes them.
  Choice saving(const std::vector<ValueId>& values) const;
  // The plan under the options, less their budgets.
  Choice without_budget() const { return evaluator_.evaluate({.cut = network_.solve(costs_)}); }
  // Of a plan that this partitioner made, for comparing it with one of another graph.
  Rank rank(const Choice& choice) const { return evaluator_.rank(choice).value_or(Rank{}); }
  // The plan that recomputes nothing, whatever the marks say.
  Choice saving_everything() const;
  // The plan under the default model, base and objective, with no budget.
  Choice default_cut() const;

 private:
  Choice pytorch_choice() const;
  const Choice& fastest();
  // Or the one that saves least.
  Choice within_saved_bytes(int64_t budget);
  // It has been offered the ends of the hull.
  BudgetSearch search_of_saved_bytes(const Hull& hull, const Series& series) const;
  // Cuts of its front, with shares of what they save offloaded.
  std::vector<Recipe> offloading_recipes(BudgetSearch& search, const Hull& hull) const;
  // That of the plans which offload only what is marked, and then that of the others, if there are any.
  const std::vector<BudgetSearch>& peaks();
  // What nothing in either beats, smallest first.
  std::vector<Candidate> peak_front();
  int neighbours_to_evaluate() const;

  CutOptions options_;
  const Trace* trace_;
  CutProblem problem_;
  CutCosts costs_;
  CutNetwork network_;
  Evaluator evaluator_;
  // The best plan whatever its peak and, under a budget on saved bytes, how to make it.
  std::optional<Choice> fastest_;
  Recipe fastest_recipe_;
  std::vector<BudgetSearch> peaks_;
};

bool fits(const Totals& totals, std::optional<int64_t> peak, std::optional<int64_t> saved_bytes);

}  // namespace cutline
