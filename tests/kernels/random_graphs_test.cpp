// Properties of compiled code over random graphs, on both targets.
#include "compiler/ir/builder.h"
#include "compiler/ir/text.h"
#include "passes/pipeline.h"
#include "tests/kernels/harness.h"
#include "tests/support/catch.h"
#include "tests/support/random_graph.h"

namespace cutline::testing {
namespace {

TEST_CASE("the CPU and the simulated GPU agree with the interpreter", "[differential]") {
  for (const uint64_t seed : seeds(60)) {
    const auto [graph, inputs] = random_graph(seed, {.joint = seed % 2 == 1});
    const Expectation expected(graph, inputs, seed);
    for (const Target target : kTargets) {
      INFO("seed " << seed << " on " << place_of(target) << "\n" << to_text(graph));
      NamedTensors results;
      CHECK_NOTHROW(results = run_on(target, graph, inputs, seed));
      CHECK_THAT(expected.mismatch(results), Catch::Matchers::Equals(""));
    }
  }
}

// Hands every forward value to the caller from backward too, so that a test sees the bits that backward had.
// Each passes through a select on a tangent, which keeps it in backward and changes no bit.
void expose_forward_values(Graph& graph, NamedTensors& inputs) {
  const std::vector<bool> from_tangent = depends_on_tangent(graph);
  const size_t nodes = graph.nodes.size();
  Builder builder(graph);
  const ValueId yes = builder.input("yes", {DType::Bool, {}}, Role::Tangent);
  inputs["yes"] = Tensor({DType::Bool, {}});
  inputs["yes"].set_integer(0, 1);
  for (size_t id = 0; id < nodes; ++id) {
    const OpKind kind = graph.nodes[id].kind();
    const ValueId value = graph.nodes[id].results.back();
    if (kind == OpKind::View || kind == OpKind::Generator || from_tangent[value]) continue;
    const std::string name = "seen" + std::to_string(id);
    builder.input(name, builder.type(value));
    inputs[name] = Tensor(builder.type(value));
    graph.gradients.push_back(
        {name, builder.map(Fn::Select, {yes, value, builder.integer(0)}, builder.dtype(value))});
  }
}

TEST_CASE("whatever the cut, a recomputed value has the bits of the forward one", "[recompute]") {
  for (const uint64_t seed : seeds(16)) {
    auto [graph, inputs] = random_graph(seed, {.joint = true});
    // Exposing values changes what is fused, so half the graphs are judged by their gradients alone.
    if (seed % 2 == 0) expose_forward_values(graph, inputs);
    Dice dice(seed);
    for (const Target target : kTargets) {
      INFO("seed " << seed << " on " << place_of(target) << "\n" << to_text(graph));
      const Graph legal = legal_graph(graph, target);
      const NamedTensors saved = run_schedule(legal, saving_everything(legal), target, inputs, seed);
      const NamedTensors recomputed = run_schedule(legal, random_cut(legal, dice), target, inputs, seed);
      CHECK_THAT(difference(saved, recomputed), Catch::Matchers::Equals(""));
    }
  }
}

TEST_CASE("the partitioner's tightest plan gives the bits of saving everything", "[recompute]") {
  for (const uint64_t seed : seeds(16)) {
    const auto [graph, inputs] = random_graph(seed, {.joint = true, .steps = 14});
    const CutOptions options{.target = kTargets[seed % 2], .peak_memory = kSmallestPeak};
    INFO("seed " << seed << " on " << place_of(*options.target) << "\n" << to_text(graph));
    const Plan plan = plan_graph(legal_graph(graph, *options.target), options);
    const NamedTensors saved =
        run_schedule(plan.graph, saving_everything(plan.graph), plan.target, inputs, seed);
    CHECK_THAT(difference(saved, run_schedule(plan.graph, plan.schedule, plan.target, inputs, seed)),
               Catch::Matchers::Equals(""));
  }
}

}  // namespace
}  // namespace cutline::testing
