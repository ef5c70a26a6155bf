#include <cmath>

#include "passes/rewrite/for_cut/for_cut.h"
#include "tests/support/catch.h"
#include "tests/support/dice.h"
#include "tests/support/expectation.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

constexpr DType kF32 = DType::F32, kI64 = DType::I64;

struct Rewritten : TestGraph {
  ValueId x = input(Dice(1).tensor({kF32, {6, 6}}, -3, 3));

  Graph rewritten() {
    Graph result = rewrite_for_cut(graph);
    verify(result, "rewrite_for_cut");
    CHECK_THAT(Expectation(graph, inputs).mismatch(interpret(result, inputs)), Catch::Matchers::Equals(""));
    return result;
  }
};

TEST_CASE_METHOD(Rewritten, "the sum of a one-hot row needs no reduction") {
  // Two of the indices miss the row, and 0 * infinity must still give NaN.
  const ValueId index = input({kI64, {6, 1}}, {0, 5, 2, -1, 6, 3}),
                scale = input({kF32, {6, 1}}, {1, -2, INFINITY, 3, 4, NAN});
  const ValueId checked = b.check_index(b.map(Fn::Min, {index, b.integer(5)}), 6, true);
  const ValueId mask =
      b.map(GENERATE(Fn::Eq, Fn::Ne), {b.iota_along(1, 6, 2), GENERATE(false, true) ? checked : index}, kI64);
  const ValueId one_hot = b.map(Fn::Select, {mask, b.real(-1), b.real(GENERATE(0.0, 0.25))}, DType::BF16);
  const ValueId scaled = b.convert(b.map(Fn::Mul, {one_hot, scale}, DType::BF16), kF32);
  SECTION("even through a reshape") {
    output(b.reduce(Combine::Sum, b.reshape(scaled, {2, 3, 6}), {2}));
    CHECK(count_ops(rewritten(), "reduce") == 0);
  }
  SECTION("unless something else varies along the row") {
    output(b.reduce(Combine::Sum, b.map(Fn::Mul, {scaled, x}), {1}));
    output(b.reduce(Combine::Sum, scaled, {0}));
    CHECK(count_ops(rewritten(), "reduce") == 2);
  }
}

}  // namespace
}  // namespace cutline::testing
