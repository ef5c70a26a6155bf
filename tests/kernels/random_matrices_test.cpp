// Random graphs are too small to meet skewed rows, clusters or partial sums. These have few ops and any size.
#include <cmath>

#include "compiler/ir/text.h"
#include "tests/kernels/harness.h"
#include "tests/support/catch.h"
#include "tests/support/expectation.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

constexpr int64_t kMostElements = 1 << 20;

int64_t any_length(Dice& dice, int64_t most) {
  const auto length = static_cast<int64_t>(std::exp2(dice.uniform(3, std::log2(most))));
  return round_up(length, dice.pick({1, 1, 2, 4, 8}));
}

void add_random_work(TestGraph& t, Dice& dice) {
  const int64_t columns = any_length(dice, dice.pick({2000, 40000}));
  const int64_t most_rows = std::min<int64_t>(kMostElements / columns, 5000);
  const int64_t rows = dice.between(dice.one_in(3) ? 1 : most_rows / 2, most_rows);
  const DType dtype = dice.float_type();
  const auto input = [&](const Shape& shape) { return t.input(dice.tensor({dtype, shape}, 0.5, 1)); };
  const auto operand = [&](ValueId x) {
    switch (dice.below(6)) {
      case 0:
        return input({rows, 1});
      case 1:
        return input({columns});
      case 2:
        return t.b.transpose(input({columns, rows}));
      case 3:
        return t.b.slice(input({rows, columns + 4}), 1, dice.below(5), columns, 1);
      default:
        return t.b.reduce(Combine::Max, x, {1});
    }
  };
  ValueId x = input({rows, columns});
  for (int64_t steps = dice.between(1, 3); steps > 0; --steps) {
    if (!dice.one_in(4)) x = t.b.map(dice.pick({Fn::Add, Fn::Mul}), {x, operand(x)});
    t.output(dice.one_in(4) ? t.b.reduce(Combine::Max, x, {0})
                            : t.b.reduce(Combine::Sum, x, {dice.pick({0, 0, 1})}, arithmetic_type(dtype)));
  }
  if (!dice.one_in(4)) t.output(t.b.map(Fn::Neg, {x}));
  // The graph's narrowest type decides the lanes of its rows.
  t.output(t.b.map(Fn::Neg, {t.input(dice.tensor({dice.float_type(), {8}}, -1, 1))}));
}

TEST_CASE("maps and sums over matrices of any size agree with the interpreter", "[matrices]") {
  for (const uint64_t seed : seeds(16)) {
    Dice dice(seed);
    TestGraph t;
    add_random_work(t, dice);
    const Expectation expected(t.graph, t.inputs);
    for (const Target target : kTargets) {
      INFO("seed " << seed << " on " << place_of(target) << "\n" << to_text(t.graph));
      NamedTensors results;
      CHECK_NOTHROW(results = run_on(target, t.graph, t.inputs));
      CHECK_THAT(expected.mismatch(results), Catch::Matchers::Equals(""));
    }
  }
}

}  // namespace
}  // namespace cutline::testing
