// Compares the budgeted searches with trying every saved set. docs/budgets.md quotes what this prints under
// `test_passes "[gap]"`.
#include <algorithm>

#include "passes/cut/partitioner.h"
#include "runtime/error.h"
#include "tests/support/catch.h"
#include "tests/support/dice.h"
#include "tests/support/step_writer.h"

namespace cutline {
namespace {

constexpr int kFewestChoices = 7, kMostChoices = 12;

Trace random_step(testing::Dice& dice) {
  testing::StepWriter step;
  std::vector<std::pair<std::string, int64_t>> values{{step.input({16384, 256}), 256}};
  for (int count = dice.between(5, 9); count > 0; --count) {
    const auto [x, width] = values.back();
    const auto [other, other_width] = values[dice.below(values.size())];
    const int64_t to = dice.pick({64, 256, 256, 1024});
    if (dice.one_in(2)) {
      values.emplace_back(step.linear(x, width, to), to);
    } else if (other_width == width && other != x) {
      values.emplace_back(step.call(dice.pick({"mul", "add"}), {x, other}), width);
    } else {
      values.emplace_back(step.call(dice.pick({"tanh", "relu", "sin", "exp"}), {x}), width);
    }
  }
  return step.trace(step.loss(values.back().first));
}

// Nothing if there are too few or too many.
std::vector<Totals> every_plan(const Partitioner& partitioner) {
  std::vector<ValueId> choices;
  for (ValueId value = 0; value < partitioner.problem().wanted.size(); ++value) {
    if (partitioner.problem().wanted[value]) choices.push_back(value);
  }
  std::vector<Totals> plans;
  if (choices.size() < kFewestChoices || choices.size() > kMostChoices) return plans;
  for (int subset = 0; subset < 1 << choices.size(); ++subset) {
    std::vector<ValueId> saved;
    for (int i = 0; i < choices.size(); ++i) {
      if (subset >> i & 1) saved.push_back(choices[i]);
    }
    plans.push_back(partitioner.saving(saved).totals);
  }
  return plans;
}

struct Gaps {
  int budgets = 0, matched = 0, refused = 0;
  // As a share of the best time. A plan that beats every saved set, by a replay, counts as no gap.
  double sum = 0, worst = 0;
};

// The budgets are the sizes at which the best time changes: the hardest ones to meet.
void add_gaps(Gaps& gaps, std::vector<Totals> plans, int64_t Totals::* measure,
              const std::function<Totals(int64_t)>& search) {
  std::ranges::sort(plans, {}, [&](const Totals& plan) { return std::pair(plan.*measure, plan.seconds); });
  double best = kInfinite;
  for (const Totals& plan : plans) {
    if (plan.seconds >= best) continue;
    best = plan.seconds;
    ++gaps.budgets;
    try {
      const double gap = std::max(search(plan.*measure).seconds / best - 1, 0.0);
      gaps.matched += gap < 1e-9;
      gaps.sum += gap;
      gaps.worst = std::max(gaps.worst, gap);
    } catch (const BudgetError&) {
      ++gaps.refused;
    }
  }
}

std::pair<Gaps, Gaps> measure_gaps(int graphs) {
  const Device device = load_device("h100");
  Gaps saved, peak;
  for (uint64_t seed = 0; graphs > 0; ++seed) {
    testing::Dice dice(seed);
    const Graph graph = prepare_graph(random_step(dice), {});
    const std::vector<Totals> plans = every_plan(Partitioner(graph, Target::Cuda, device, {}));
    if (plans.empty()) continue;
    --graphs;
    add_gaps(saved, plans, &Totals::saved_bytes,
             [&](int64_t budget) { return plan_graph(graph, {.saved_bytes = budget}).totals; });
    add_gaps(peak, plans, &Totals::peak_bytes,
             [&](int64_t budget) { return plan_graph(graph, {.peak_memory = budget}).totals; });
  }
  return {saved, peak};
}

TEST_CASE("Budgeted plans are close to the best of all saved sets") {
  const auto [saved, peak] = measure_gaps(20);
  for (const Gaps& gaps : {saved, peak}) {
    CHECK(gaps.refused == 0);
    CHECK(gaps.matched >= gaps.budgets * 9 / 10);
    CHECK(gaps.worst < 0.05);
  }
}

TEST_CASE("The gap to an exhaustive search, on many graphs", "[.gap]") {
  const auto [saved, peak] = measure_gaps(500);
  for (const auto& [name, gaps] : {std::pair{"--saved-bytes", saved}, {"--peak-memory", peak}}) {
    fmt::print("{}: {} budgets, {} matched, {} refused; mean gap {:.3f}%, worst {:.1f}%\n", name,
               gaps.budgets, gaps.matched, gaps.refused, 100 * gaps.sum / gaps.budgets, 100 * gaps.worst);
    CHECK(gaps.sum / gaps.budgets < 0.005);
  }
}

}  // namespace
}  // namespace cutline
