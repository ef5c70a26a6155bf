#include "passes/legalize/legalize.h"
#include "tests/passes/contraction_cases.h"

namespace cutline::testing {
namespace {

constexpr int64_t kRows = 16, kWidth = 16;

struct Towers : ContractionCase {
  using ContractionCase::ContractionCase;

  ValueId linear(ValueId x, bool bias = false) {
    const ValueId weight = b.transpose(leaf({kWidth, kWidth}));
    return b.matmul(x, weight, bias ? leaf({kWidth}) : kNone);
  }

  ValueId relu(ValueId x) { return b.map(Fn::Select, {b.map(Fn::Lt, {x, b.real(0)}), b.real(0), x}); }

  // Splits an input's columns among `count` towers, and joins what they give.
  template <typename Tower>
  void side_by_side(int64_t count, Tower tower) {
    const ValueId x = leaf({kRows, count * kWidth});
    std::vector<ValueId> results;
    results.reserve(count);
    for (int64_t i = 0; i < count; ++i) results.push_back(tower(b.slice(x, 1, i * kWidth, kWidth), i));
    output(b.concat(results, 1));
  }

  ValueId random_step(ValueId x, int64_t kind, ValueId shared) {
    switch (kind) {
      case 0:
        return relu(x);
      case 1:
        return b.map(Fn::Sub, {x, b.reduce(Combine::Sum, b.slice(x, 1, 2, 2), {1})});
      case 2:
        return b.reshape(b.permute(b.reshape(x, {kRows, 2, kWidth / 2}), {1, 0, 2}), {kRows, kWidth});
      case 3:
        return b.map(Fn::Add, {x, leaf({kWidth})});
      case 4:
        return b.matmul(x, shared);
      case 5:
        return b.map(Fn::Add, {linear(x), linear(x)});
      default:
        return linear(x, kind == 6);
    }
  }

  // Towers that are mostly alike, built in any order, with a few links between them.
  void random_towers() {
    const int64_t count = dice.between(2, 6);
    const ValueId shared = leaf({kWidth, kWidth}), all = leaf({count, kRows, kWidth});
    const std::vector kinds{dice.below(8), dice.between(4, 7), dice.below(4), dice.below(8)};
    const bool separate = dice.one_in(3);
    std::vector<ValueId> results(count, shared);
    for (const int tower : dice.permutation(static_cast<int>(count))) {
      ValueId x = separate ? leaf({kRows, kWidth}) : b.reshape(b.slice(all, 0, tower, 1), {kRows, kWidth});
      for (const int64_t kind : kinds) {
        x = random_step(x, dice.one_in(10) ? dice.below(4) : kind, shared);
        if (dice.one_in(15)) x = b.map(Fn::Add, {x, results[dice.below(count)]});
      }
      results[tower] = x;
    }
    output(b.concat(results, static_cast<int>(dice.below(2))));
    if (dice.one_in(3)) output(results[0]);
  }
};

TEST_CASE_METHOD(Towers, "towers run as one, forward and backward") {
  side_by_side(16, [&](ValueId x, int64_t) { return linear(relu(linear(x, true))); });
  add_backward();
  const Graph result = planned();
  CHECK(matmul_shapes(result) == std::vector<Shape>(6, {16, kRows, kWidth}));
  // Two layers of weights and one of biases. The joined result and the input's gradient are views.
  CHECK(count_ops(result, "concat") == 3);
  CHECK(count_ops(result, "insert") == 0);
  CHECK(count_ops(result, "reduce") == 1);

  // Matmuls write those two in place, and each weight's gradient is handed out where it lies.
  const Graph legal = legalize(result, Target::Cpu);
  CHECK(std::ranges::count_if(legal.nodes, [&](const Node& node) { return is_copy(legal, node); }) == 0);
}

TEST_CASE_METHOD(Towers, "towers with one weight are one tall matmul") {
  const ValueId weight = leaf({kWidth, kWidth});
  side_by_side(8, [&](ValueId x, int64_t) { return b.matmul(x, weight); });
  CHECK(matmul_shapes(planned()) == std::vector<Shape>{{8 * kRows, kWidth}});
}

TEST_CASE_METHOD(Towers, "matmuls stay apart") {
  SECTION("if each needs the last") {
    ValueId x = leaf({kRows, kWidth});
    for (int i = 0; i < 4; ++i) x = linear(x);
    output(x);
  }
  SECTION("if they are large") {
    const ValueId x = b.input("x", {DType::F32, {512, 512}});
    std::vector<ValueId> results;
    for (const char* name : {"p", "q", "r", "s"}) results.push_back(b.matmul(x, b.input(name, b.type(x))));
    output(b.concat(results, 0));
  }
  SECTION("if each result would have to be copied out") {
    const ValueId x = leaf({kRows, kWidth});
    for (int i = 0; i < 4; ++i) output(linear(x));
  }
  SECTION("if they are marked") {
    b.set_origin(kNone, GENERATE(Recompute::Never, Recompute::Prefer, Recompute::Always));
    side_by_side(4, [&](ValueId x, int64_t) { return linear(x); });
  }
  CHECK(count_ops(unchecked(), "matmul") == 4);
}

TEST_CASE_METHOD(Towers, "one marked tower is left out of the batch") {
  side_by_side(9, [&](ValueId x, int64_t tower) {
    b.set_origin(kNone, tower == 8 ? Recompute::Never : Recompute::Free);
    return linear(x);
  });
  CHECK(matmul_shapes(planned()) == std::vector<Shape>{{8, kRows, kWidth}, {kRows, kWidth}});
}

TEST_CASE_METHOD(Towers, "work that only backward needs does not join forward's batch") {
  side_by_side(8, [&](ValueId x, int64_t) { return linear(x); });
  const ValueId extra = linear(b.slice(graph.inputs[0].value, 1, 0, kWidth));
  const ValueId tangent = input(whole_numbers(b.type(extra)), Role::Tangent);
  graph.gradients.push_back({"x1", b.map(Fn::Mul, {extra, tangent})});
  CHECK(matmul_shapes(planned()) == std::vector<Shape>{{8, kRows, kWidth}, {kRows, kWidth}});
}

TEST_CASE_METHOD(Towers, "no batch reaches across a collective") {
  side_by_side(16, [&](ValueId x, int64_t tower) {
    if (tower == 8)
      b.add(op::LibraryCall{.routine = Routine::External, .name = "barrier", .pinned = true}, {}, {});
    return linear(x);
  });
  CHECK(matmul_shapes(unchecked()) == std::vector<Shape>(2, {8, kRows, kWidth}));
}

TEST_CASE("batching random towers keeps their values and gradients") {
  int batched = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    INFO("seed " << seed);
    Towers test(seed);
    test.random_towers();
    test.add_backward();
    test.device = load_device(seed % 2 == 0 ? "h100" : "cpu");
    batched += count_ops(test.planned(), "matmul") < count_ops(test.graph, "matmul");
  }
  CHECK(batched > 30);
}

}  // namespace
}  // namespace cutline::testing
