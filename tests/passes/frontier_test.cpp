#include "passes/search/frontier.h"

#include <fmt/core.h>

#include "compiler/format/graph_json.h"
#include "passes/pipeline.h"
#include "tests/support/catch.h"

namespace cutline::testing {
namespace {

Trace example(const std::string& name) {
  return read_trace(CUTLINE_SOURCE_DIR "/docs/examples/" + name + ".json");
}

TEST_CASE("One search serves every budget, in any order") {
  const Trace trace = example(GENERATE("linear_ce", "mlp"));
  Frontier frontier = search_step(trace, {});
  const auto points = std::get<std::vector<FrontierPoint>>(search_step(trace, {}).points());
  REQUIRE(points.size() > 1);
  for (const size_t i : {points.size() - 1, size_t{0}, points.size() / 2}) {
    const Totals& wanted = points[i].choice.totals;
    const Totals picked = std::get<Plan>(frontier.pick(wanted.peak_bytes)).totals;
    CHECK(picked.peak_bytes == wanted.peak_bytes);
    CHECK(picked.seconds == wanted.seconds);
    CHECK(plan_step(trace, {.peak_memory = wanted.peak_bytes}).totals.seconds == wanted.seconds);
  }

  const int64_t least = points[0].choice.totals.peak_bytes;
  CHECK_THAT(std::get<Refusal>(frontier.pick(least - 1)).message,
             mentions("The smallest peak found is " + std::to_string(least)));
  CHECK(std::get<Plan>(frontier.pick(kSmallestPeak)).totals.peak_bytes == least);
}

TEST_CASE("A plan's profile has each pass's peak, and what is held between them") {
  const Trace trace = parse_trace(R"({"format": "cutline-graph", "version": 1,
      "inputs": [{"name": "x", "dtype": "f32", "shape": [1024]}, {"name": "dy", "dtype": "f32", "shape": [1024], "role": "tangent"}],
      "nodes": [{"name": "h", "op": "sin", "args": ["%x"], "recompute": "never"}, {"name": "y", "op": "gt", "args": ["%h", 0]},
                {"name": "dx", "op": "mul", "args": ["%h", "%dy"]}],
      "outputs": ["y"], "gradients": {"x": "dx"}})",
                                  "step");
  const MemoryProfile memory = plan_step(trace, {}).totals.memory;
  // h and y. The gradient then overwrites h.
  CHECK(memory.forward_peak == 4096 + 1024);
  CHECK(memory.held == 4096 + 1024);
  CHECK(memory.backward_peak == 4096 + 1024);

  const Totals mlp = plan_step(example("mlp"), {.saved_bytes = 0}).totals;
  CHECK(mlp.memory.held < mlp.memory.forward_peak);
  CHECK(mlp.memory.forward_peak < mlp.memory.backward_peak);
  CHECK(mlp.memory.backward_peak == mlp.peak_bytes);
}

TEST_CASE("Chunks that stay in a CPU's cache are predicted to beat the whole") {
  const auto step = [](int rows) {
    return parse_trace(fmt::format(R"({{"format": "cutline-graph", "version": 1,
        "inputs": [{{"name": "x", "dtype": "f32", "shape": [{0}, 128]}}, {{"name": "w", "dtype": "f32", "shape": [8192, 128]}},
                   {{"name": "t", "dtype": "i64", "shape": [{0}]}}],
        "nodes": [{{"name": "z", "op": "linear", "args": ["%x", "%w"]}}, {{"name": "y", "op": "cross_entropy", "args": ["%z", "%t"]}}],
        "outputs": ["y"], "differentiate": ["x", "w"]}})",
                                   rows),
                       "step");
  };
  const auto fastest_is_chunked = [&](int rows) {
    return !step_frontier_points(step(rows), {.target = Target::Cpu}).back().chunks.chunked.empty();
  };
  // Logits of 32 MiB, and of 8.
  CHECK(fastest_is_chunked(1024));
  CHECK(!fastest_is_chunked(256));
}

}  // namespace
}  // namespace cutline::testing
