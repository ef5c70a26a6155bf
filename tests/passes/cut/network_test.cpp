#include "passes/cut/network.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "passes/cut/cut_state.h"
#include "tests/support/catch.h"
#include "tests/support/dice.h"
#include "tests/support/random_graph.h"

namespace cutline {
namespace {

// The cost of saving what backward needs of `cut`, straight from its definition.
double cost_by_walking(const CutProblem& problem, const CutCosts& costs, const Cut& cut) {
  const Graph& graph = problem.graph;
  std::vector<bool> needed(graph.values.size()), made_early(graph.values.size());
  for (const ValueId value : problem.demands) needed[value] = true;
  double cost = 0;
  for (NodeId id = graph.nodes.size() - 1; id >= 0; --id) {
    bool in_backward = false, in_forward = problem.place[id] == Place::Forward;
    for (const ValueId value : graph.nodes[id].results) {
      if (needed[value] && cut[value]) cost += costs.save[value].total();
      in_backward = in_backward || (needed[value] && !cut[value]);
      in_forward = in_forward || (needed[value] && cut[value]) || made_early[value];
    }
    if (in_forward && in_backward) cost += costs.rerun[id].total();
    for (const ValueId value : problem.reads[id]) {
      if (in_backward && (!problem.is_input(value) || problem.pays_for_inputs(id))) needed[value] = true;
      if (in_forward) made_early[value] = true;
    }
  }
  for (const GraphInput& input : graph.inputs)
    cost += needed[input.value] ? costs.save[input.value].total() : 0;
  return cost;
}

TEST_CASE("On random graphs the cut costs what the best subset does") {
  int tried = 0;
  for (uint64_t seed = 0; tried < 150; ++seed) {
    testing::Dice dice(seed);
    Graph graph = testing::random_graph(seed, {.joint = true, .steps = 4}).graph;
    for (Node& node : graph.nodes) {
      if (dice.one_in(8))
        node.recompute =
            dice.pick({Recompute::Never, Recompute::Avoid, Recompute::Prefer, Recompute::Always});
    }
    const CutProblem problem(graph, false);
    std::vector<ValueId> choices;
    for (ValueId value = 0; value < graph.values.size(); ++value) {
      if (problem.wanted[value]) choices.push_back(value);
    }
    if (choices.size() < 4 || choices.size() > 9) continue;
    ++tried;
    CAPTURE(seed);
    const CutOptions options{.distance_base = dice.pick({1.0, 1.01, 1.5}),
                             .objective = dice.pick({Objective::Time, Objective::Flops})};
    const CutCosts costs = traffic_costs(problem, load_device(dice.pick({"h100", "cpu"})), options);

    // Gray code: one value flips at each step, which is how the state is meant to be used.
    CutState state(problem, costs, Cut(graph.values.size()));
    double least = kInfinite;
    bool state_agrees = true;
    for (unsigned step = 1; step <= 1U << choices.size(); ++step) {
      const double cost = cost_by_walking(problem, costs, state.cut());
      state_agrees = state_agrees && (cost == state.cost() || std::abs(cost - state.cost()) < 1e-9 * cost);
      least = std::min(least, cost);
      const ValueId next = choices[std::countr_zero(step) % choices.size()];
      state.set(next, !state.cut()[next]);
    }
    CHECK(state_agrees);
    const CutNetwork network(problem);
    REQUIRE(network.conflict(costs).has_value() == (least == kInfinite));
    if (least < kInfinite) CHECK(cost_by_walking(problem, costs, network.solve(costs)) <= least * (1 + 1e-9));
  }
}

TEST_CASE("A minimum cut is found among capacities of any range") {
  // The source, the sink, and a path 0 -> 2 -> 3 -> 4 -> 1.
  const FlowNetwork network(5, {{0, 2}, {2, 3}, {3, 4}, {4, 1}});
  CHECK(network.sink_side(std::vector{1e40, 1e-20, 2e-20, kInfinite}) ==
        std::vector{false, true, false, true, true});
  SECTION("and of equal ones it is the nearest to the sink") {
    CHECK(network.sink_side(std::vector{3.0, 3.0, 3.0, kInfinite}) ==
          std::vector{false, true, false, false, true});
  }
  CHECK(network.infinite_path(std::vector{kInfinite, 1.0, kInfinite, kInfinite}).empty());
  CHECK(network.infinite_path(std::vector(4, kInfinite)) == std::vector{0, 2, 3, 4, 1});
}

}  // namespace
}  // namespace cutline
