// Properties of the graph passes over random graphs, and of the tools that check them.
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <set>

#include "compiler/ir/interpreter.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/text.h"
#include "compiler/ir/verify.h"
#include "passes/rewrite/attention/attention.h"
#include "passes/rewrite/for_cut/for_cut.h"
#include "passes/rewrite/simplify/simplify.h"
#include "tests/support/catch.h"
#include "tests/support/dice.h"
#include "tests/support/random_graph.h"

namespace cutline::testing {
namespace {

// CUTLINE_RANDOM_GRAPHS asks for a longer run.
uint64_t graph_count(uint64_t usual) {
  const char* given = std::getenv("CUTLINE_RANDOM_GRAPHS");
  return given ? std::stoull(given) : usual;
}

RandomCase case_for(uint64_t seed) { return random_graph(seed, {.joint = seed % 2 == 1}); }

TEST_CASE("random graphs are valid, and cover the ops and functions") {
  std::set<size_t> ops;
  std::set<Fn> fns;
  for (uint64_t seed = 0; seed < graph_count(300); ++seed) {
    INFO("seed " << seed);
    const Graph graph = case_for(seed).graph;
    verify(graph, "random_graph");
    for (const Node& node : graph.nodes) {
      ops.insert(node.op.index());
      if (const auto* elementwise = node.as<op::Elementwise>()) fns.insert(elementwise->fn);
    }
  }
  // But for external calls, and the two ops that only legalisation makes.
  CHECK(ops.size() == std::variant_size_v<Op> - 3);
  CHECK(fns.size() == std::size(kFnTable));
}

TEST_CASE("simplifying a random graph changes no bit") {
  for (uint64_t seed = 0; seed < graph_count(300); ++seed) {
    const auto [graph, inputs] = case_for(seed);
    const Graph simple = simplify(graph);
    INFO("seed " << seed << "\n" << to_text(graph) << to_text(simple));
    verify(simple, "simplify");
    REQUIRE_THAT(difference(interpret(graph, inputs), interpret(simple, inputs)),
                 Catch::Matchers::Equals(""));
  }
}

TEST_CASE("rewrites and tiled attention keep a random graph's results within their bounds") {
  double checked = 0;
  const uint64_t count = graph_count(150);
  for (uint64_t seed = 0; seed < count; ++seed) {
    const auto [graph, inputs] = case_for(seed);
    const Graph rewritten = expand_attention(rewrite_for_cut(simplify(graph)), Target::Cpu);
    INFO("seed " << seed << "\n" << to_text(graph) << to_text(rewritten));
    verify(rewritten, "rewrites");
    const Expectation expected(graph, inputs, seed);
    REQUIRE_THAT(expected.mismatch(interpret(graph, inputs, {.seed = seed})), Catch::Matchers::Equals(""));
    REQUIRE_THAT(expected.mismatch(interpret(rewritten, inputs, {.seed = seed})),
                 Catch::Matchers::Equals(""));
    checked += expected.checked_share();
  }
  CHECK(checked / static_cast<double>(count) > 0.9);
}

// The graph as another correct implementation might compute it: approximated functions are a few ulps off,
// and sums round after every term.
Graph sloppy(const Graph& graph) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    Builder& b = rewriter.at(node);
    const TensorType& type = graph.type(node.result());
    const auto* map = node.as<op::Elementwise>();
    const auto* reduce = node.as<op::Reduce>();
    if (map && map->fn >= Fn::Rsqrt && map->fn <= Fn::Sigmoid) {
      const ValueId wide = b.add_one(*map, rewriter.operands_of(node), {map->compute, type.shape});
      const double factor = 1 + (map->compute == DType::F32 ? 0x1p-22 : 0x1p-51);
      rewriter.replace(node.result(), b.map(Fn::Mul, {wide, b.real(factor)}, type.dtype));
    } else if (reduce && reduce->combine <= Combine::Product && is_float(type.dtype)) {
      const DType wide = arithmetic_type(type.dtype);
      std::vector<int> from(type.rank());
      std::iota(from.begin(), from.end(), 0);
      for (const int dim : reduce->dims) from[dim] = op::kIndexed;
      const std::vector<ValueId> zeros(reduce->dims.size(),
                                       b.splat(int64_t{0}, {DType::I64, Shape(type.rank(), 1)}));
      const ValueId start = b.splat(int64_t{reduce->combine == Combine::Product}, {wide, type.shape});
      const ValueId terms = b.convert(rewriter[node.operands[0]], wide);
      rewriter.replace(node.result(),
                       b.convert(b.scatter(reduce->combine, start, terms, from, zeros), type.dtype));
    } else {
      rewriter.keep(node);
    }
  }
  return rewriter.finish();
}

TEST_CASE("an expectation admits last-bit differences, whatever they pass through") {
  for (uint64_t seed = 0; seed < graph_count(150); ++seed) {
    const auto [graph, inputs] = case_for(seed);
    INFO("seed " << seed << "\n" << to_text(graph));
    REQUIRE_THAT(Expectation(graph, inputs).mismatch(interpret(sloppy(graph), inputs)),
                 Catch::Matchers::Equals(""));
  }
}

TEST_CASE("an expectation rejects real faults") {
  Graph graph;
  Builder b(graph);
  const TensorType type{DType::F32, {4, 50}};
  const ValueId x = b.input("x", type);
  graph.outputs = {{"exact", b.map(Fn::Mul, {x, b.real(3)})},
                   {"sum", b.reduce(Combine::Sum, b.map(Fn::Exp, {x}), {1})}};
  const NamedTensors inputs{{"x", Dice(1).tensor(type, -1, 1)}};
  const Expectation expected(graph, inputs);
  NamedTensors results = interpret(graph, inputs);
  REQUIRE(expected.mismatch(results).empty());

  SECTION("one ulp in an exact value") {
    results["exact"].set_real(7, std::nextafter(static_cast<float>(results["exact"].real(7)), 9.0F));
    CHECK_THAT(expected.mismatch(results), mentions("element 7 of 'exact'"));
  }
  SECTION("a small error in a sum") {
    results["sum"].set_real(2, results["sum"].real(2) * (1 + 1e-4));
    CHECK_THAT(expected.mismatch(results), mentions("element 2 of 'sum'"));
  }
  SECTION("a NaN") {
    results["sum"].set_real(0, NAN);
    CHECK_THAT(expected.mismatch(results), mentions("is nan"));
  }
  SECTION("a missing result") {
    results.erase("sum");
    CHECK(expected.mismatch(results) == "'sum' is missing");
  }
}

}  // namespace
}  // namespace cutline::testing
