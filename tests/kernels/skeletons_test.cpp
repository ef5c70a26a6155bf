// Each skeleton at the sizes where its loops change shape, against the interpreter.
#include <cmath>
#include <regex>

#include "compiler/ir/kernel_limits.h"
#include "passes/fuse/step_plan.h"
#include "runtime/error.h"
#include "tests/kernels/harness.h"
#include "tests/support/catch.h"
#include "tests/support/expectation.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

void check_on_both_targets(const TestGraph& t) {
  const Expectation expected(t.graph, t.inputs);
  REQUIRE(expected.checked_share() > 0.5);
  for (const Target target : kTargets) {
    INFO("on " << place_of(target));
    CHECK_THAT(expected.mismatch(run_on(target, t.graph, t.inputs)), Catch::Matchers::Equals(""));
  }
}

int64_t kernels_with(const Graph& graph, Target target, std::string_view skeleton) {
  const Graph legal = legal_graph(graph, target);
  const Program program = compile_for(legal, saving_everything(legal), target);
  return std::ranges::count_if(program.kernels,
                               [&](const KernelCode& kernel) { return kernel.name.starts_with(skeleton); });
}

ValueId softmax(Builder& b, ValueId x) {
  const ValueId wide = b.convert(x, arithmetic_type(b.dtype(x)));
  const auto [max, sum] = b.max_sum_exp(wide, {1});
  return b.convert(b.map(Fn::Div, {b.map(Fn::Exp, {b.map(Fn::Sub, {wide, max})}), sum}), b.dtype(x));
}

TEST_CASE("softmax at every kind of row length") {
  const auto [columns, dtype] = GENERATE(table<int64_t, DType>({{3, DType::F32},
                                                                {64, DType::BF16},
                                                                {100, DType::F64},
                                                                {768, DType::BF16},
                                                                {1031, DType::F32},
                                                                {1031, DType::F16},
                                                                {8192, DType::F32},
                                                                {16392, DType::BF16},
                                                                {20011, DType::F32},
                                                                {20011, DType::BF16},
                                                                {50257, DType::BF16},
                                                                {131071, DType::F32},
                                                                {131080, DType::BF16}}));
  INFO(columns << " columns of " << name_of(dtype));
  Dice dice(columns);
  TestGraph t;
  t.output(softmax(t.b, t.input(dice.tensor({dtype, {columns < 50000 ? 11 : 3, columns}}, -8, 8))));
  check_on_both_targets(t);
}

TEST_CASE("a map over odd rows takes a value for each row and one for each column") {
  const auto [rows, columns, dtype] =
      GENERATE(table<int64_t, int64_t, DType>({{9, 1031, DType::BF16}, {256, 8195, DType::F32}}));
  Dice dice(6);
  TestGraph t;
  const auto input = [&](const Shape& shape) { return t.input(dice.tensor({dtype, shape}, -1, 1)); };
  const ValueId x = input({rows, columns}), scale = input({rows, 1});
  t.output(t.b.map(Fn::Add, {t.b.map(Fn::Mul, {x, scale}), input({columns})}));
  check_on_both_targets(t);
}

TEST_CASE("rows of every alignment are mapped and summed, whatever lanes the graph's narrowest type allows") {
  const int64_t columns = GENERATE(257, 258, 260, 264, 1020);
  const auto [dtype, other] = GENERATE(table<DType, DType>({{DType::BF16, DType::BF16},
                                                            {DType::F32, DType::F32},
                                                            {DType::F32, DType::BF16},
                                                            {DType::F64, DType::F32},
                                                            {DType::F64, DType::BF16}}));
  INFO(columns << " columns of " << name_of(dtype) << " beside " << name_of(other));
  Dice dice(columns);
  TestGraph t;
  const auto input = [&](const Shape& shape) { return t.input(dice.tensor({dtype, shape}, -1, 1)); };
  t.output(t.b.reduce(Combine::Sum, input({261, columns}), {0}));
  t.output(t.b.map(Fn::Add, {t.b.map(Fn::Mul, {input({9, columns}), input({9, 1})}), input({columns})}));
  const ValueId x = input({259, columns});
  t.output(t.b.map(Fn::Sub, {x, t.b.reduce(Combine::Max, x, {1})}));
  t.output(t.b.reduce(Combine::Sum, x, {0}));
  t.output(t.b.map(Fn::Neg, {t.input(dice.tensor({other, {8}}, -1, 1))}));
  check_on_both_targets(t);
}

TEST_CASE("many wide column sums fit the shared memory of every GPU") {
  Dice dice(7);
  TestGraph t;
  const ValueId x = t.input(dice.tensor({DType::F64, {512, 1020}}, -1, 1));
  const ValueId centred = t.b.map(Fn::Sub, {x, t.b.reduce(Combine::Sum, x, {1})});
  for (const ValueId summed : {x, centred}) {
    for (const Combine combine : {Combine::Sum, Combine::Max}) t.output(t.b.reduce(combine, summed, {0}));
  }
  t.output(t.b.map(Fn::Neg, {t.input(dice.tensor({DType::BF16, {8}}, -1, 1))}));
  check_on_both_targets(t);
  const Graph legal = legal_graph(t.graph, Target::Cuda);
  const Program program = compile_for(legal, saving_everything(legal), Target::Cuda);
  for (const KernelCode& kernel : program.kernels) {
    const std::regex declaration(R"(\.shared [^;]*\.b8 \w+\[(\d+)\])");
    int64_t bytes = kernel.shared_bytes;
    for (std::sregex_iterator at(kernel.ptx.begin(), kernel.ptx.end(), declaration), end; at != end; ++at)
      bytes += std::stoll((*at)[1]);
    CHECK(bytes <= 99 << 10);
  }
}

TEST_CASE("a one-pass maximum and sum treats infinities and NaN as two passes do") {
  constexpr int64_t kColumns = 20000;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Tensor x({DType::F32, {5, kColumns}});
  for (int64_t column = 0; column < kColumns; ++column) {
    x.set_real(column, -kInfinity);
    x.set_real(kColumns + column, column == 19999 ? 3 : -kInfinity);
    x.set_real(4 * kColumns + column, std::numeric_limits<float>::lowest());
  }
  x.set_real(2 * kColumns + 7, kInfinity);
  x.set_real(3 * kColumns + 7, std::nan(""));
  TestGraph t;
  const auto [max, sum] = t.b.max_sum_exp(t.input(x), {1});
  t.output(max);
  t.output(sum);
  for (const Target target : kTargets) {
    INFO("on " << place_of(target));
    CHECK_THAT(difference(interpret(t.graph, t.inputs), run_on(target, t.graph, t.inputs)),
               Catch::Matchers::Equals(""));
  }
}

TEST_CASE("one kernel reduces rows and columns at once") {
  const auto [rows, columns, dtype] = GENERATE(table<int64_t, int64_t, DType>({{203, 40, DType::F32},
                                                                               {131, 768, DType::BF16},
                                                                               {70, 4096, DType::F32},
                                                                               {517, 301, DType::BF16},
                                                                               {261, 1030, DType::F32},
                                                                               {259, 8200, DType::F32},
                                                                               {263, 16387, DType::BF16}}));
  INFO(rows << " x " << columns);
  Dice dice(rows);
  TestGraph t;
  const ValueId x = t.input(dice.tensor({dtype, {rows, columns}}, -1, 1)),
                dy = t.input(dice.tensor({dtype, {rows, columns}}, -1, 1));
  const ValueId product = t.b.map(Fn::Mul, {x, dy});
  t.output(t.b.map(Fn::Sub, {dy, t.b.map(Fn::Mul, {x, t.b.reduce(Combine::Sum, product, {1})})}));
  t.output(t.b.reduce(Combine::Sum, product, {0}));
  t.output(t.b.reduce(Combine::Max, dy, {0}));
  check_on_both_targets(t);
  for (const Target target : kTargets) {
    if (target == Target::Cpu && columns > longest_row_with_many_column_sums(target, 0)) continue;
    const Graph legal = legal_graph(t.graph, target);
    const StepPlan step = StepPlanner(legal, target).plan(saving_everything(legal));
    const std::vector<ValueId> storage = storage_of_values(legal);
    const auto reads_input = [&](NodeId node) {
      return std::ranges::any_of(legal.nodes[node].operands,
                                 [&](ValueId value) { return !legal.producer(storage[value]); });
    };
    CHECK(std::ranges::count_if(step.tasks, [&](const Task& task) {
            return std::ranges::any_of(task.nodes, reads_input);
          }) == 1);
  }
}

TEST_CASE("a column sum has the same bits alone and beside row sums") {
  const auto [rows, columns, dtype] = GENERATE(table<int64_t, int64_t, DType>({{1003, 24, DType::F32},
                                                                               {300, 64, DType::BF16},
                                                                               {131, 768, DType::BF16},
                                                                               {517, 301, DType::F32},
                                                                               {259, 8201, DType::F32}}));
  INFO(rows << " x " << columns);
  Dice dice(rows);
  TestGraph t;
  const ValueId x = t.input(dice.tensor({dtype, {rows, columns}}, -1, 1));
  t.output(t.b.reduce(Combine::Sum, x, {0}, DType::F32));
  const Graph alone = t.graph;
  t.output(t.b.map(Fn::Sub, {x, t.b.reduce(Combine::Sum, x, {1})}));
  for (const Target target : kTargets) {
    INFO("on " << place_of(target));
    NamedTensors fused = run_on(target, t.graph, t.inputs);
    fused.erase("y1");
    CHECK_THAT(difference(run_on(target, alone, t.inputs), fused), Catch::Matchers::Equals(""));
  }
}

TEST_CASE("long reductions are split, evenly or not") {
  const Shape shape = GENERATE(Shape{1, 131072}, Shape{3, 70001}, Shape{5003, 7}, Shape{1100, 300});
  Dice dice(1);
  TestGraph t;
  const ValueId x = t.input(dice.tensor({DType::F32, shape}, -1, 2));
  const int dim = shape[0] > shape[1] ? 0 : 1;
  for (const Combine combine : {Combine::Sum, Combine::Min, Combine::ArgMax})
    t.output(t.b.reduce(combine, x, {dim}));
  check_on_both_targets(t);
}

TEST_CASE("a transpose goes through tiles, ragged ones too") {
  Dice dice(2);
  TestGraph t;
  const DType dtype = GENERATE(DType::BF16, DType::F32, DType::F64);
  const auto [batch, rows, columns] =
      GENERATE(table<int64_t, int64_t, int64_t>({{3, 45, 70}, {2, 96, 48}, {1, 150, 203}}));
  INFO(batch << " x " << rows << " x " << columns << " of " << name_of(dtype));
  const ValueId x = t.input(dice.tensor({dtype, {batch, rows, columns}}, -1, 1)),
                y = t.input(dice.tensor({dtype, {batch, columns, rows}}, -1, 1));
  t.output(t.b.map(Fn::Add, {t.b.transpose(x), y}));
  check_on_both_targets(t);
  for (const Target target : kTargets) CHECK(kernels_with(t.graph, target, "transpose") == 1);
}

TEST_CASE("lanes that read a short stretch out of order stay inside their tensor") {
  const DType dtype = GENERATE(DType::BF16, DType::F32);
  const int64_t side = GENERATE(2, 3, 4, 8);
  INFO(side << " x " << side << " of " << name_of(dtype));
  Dice dice(side);
  TestGraph t;
  const ValueId x = t.input(dice.tensor({dtype, {37, side, side}}, -1, 1));
  t.output(t.b.map(Fn::Sub, {t.b.transpose(x), x}));
  t.output(t.b.reduce(Combine::Sum, x, {2}));
  t.output(t.b.map(Fn::Neg, {t.b.slice(x, 2, side - 1, side, -1)}));
  check_on_both_targets(t);
}

TEST_CASE("a short embedding's gradient adds its rows in order") {
  Dice dice(3);
  TestGraph t;
  const ValueId index = t.b.check_index(t.input(dice.tensor({DType::I64, {250, 1}}, 0, 36)), 37, false);
  const ValueId rows = t.input(dice.tensor({DType::F32, {250, 70}}, -1e4, 1e4));
  t.output(t.b.scatter(Combine::Sum, t.b.splat(0.0, {DType::F32, {37, 70}}), rows, {op::kIndexed, 1},
                       std::span(&index, 1)));
  for (const Target target : kTargets) {
    CHECK_THAT(difference(interpret(t.graph, t.inputs), run_on(target, t.graph, t.inputs)),
               Catch::Matchers::Equals(""));
  }
}

TEST_CASE("many parts are joined, and a slice of the whole skips the others") {
  Dice dice(4);
  TestGraph t;
  std::vector<ValueId> parts;
  parts.reserve(40);
  for (int part = 0; part < 40; ++part)
    parts.push_back(t.b.map(Fn::Neg, {t.input(dice.tensor({DType::F32, {3, part % 5}}, -1, 1))}));
  const ValueId whole = t.b.concat(parts, 1);
  t.output(whole);
  t.output(t.b.slice(t.b.concat({parts[1], parts[2], parts[3]}, 1), 1, 5, 3, -2));
  check_on_both_targets(t);
}

TEST_CASE("a bad index is reported, and reads nothing") {
  TestGraph t;
  t.graph.origins.push_back({.name = "lookup"});
  t.b.set_origin(0);
  const ValueId index = t.b.check_index(t.input({DType::I64, {3, 1}}, {1, -4e9, 0}), 2, true);
  t.output(t.b.gather(t.input({DType::F32, {2, 2}}, {1, 2, 3, 4}), {op::kIndexed, 1}, std::span(&index, 1),
                      {3, 2}));
  for (const Target target : kTargets) {
    CHECK_THAT(message_of<UserError>([&] { run_on(target, t.graph, t.inputs); }),
               mentions("index -4000000000 is out of range for size 2 in node 'lookup'"));
  }
}

TEST_CASE("a recomputed bf16 value still equals its saved maximum") {
  Dice dice(5);
  TestGraph t;
  const ValueId x = t.input(dice.tensor({DType::BF16, {48, 300}}, -3, 3)),
                gain = t.input(dice.tensor({DType::BF16, {300}}, -3, 3));
  const ValueId kept = t.b.map(Fn::Gt, {t.b.random(0, t.b.iota({48, 300})), t.b.real(0.3)});
  const ValueId y = t.b.map(
      Fn::Mul, {t.b.map(Fn::Tanh, {t.b.map(Fn::Add, {t.b.map(Fn::Mul, {x, gain}), t.b.real(0.3)})}), kept});
  const ValueId max = t.b.reduce(Combine::Max, y, {1});
  t.output(max);
  const ValueId dy = t.input(dice.tensor({DType::BF16, {48, 1}}, 1, 2), Role::Tangent),
                hit = t.b.map(Fn::Eq, {y, max});
  t.graph.gradients.push_back(
      {"x0",
       t.b.map(Fn::Mul, {t.b.map(Fn::Div, {dy, t.b.reduce(Combine::Sum, hit, {1}, DType::BF16)}), hit})});
  for (const Target target : kTargets) {
    const Graph legal = legal_graph(t.graph, target);
    const Schedule saving = saving_everything(legal);
    Schedule recomputing{.forward = saving.forward};
    for (NodeId id = 0; id < std::ssize(legal.nodes); ++id) {
      const auto* reduce = legal.nodes[id].as<op::Reduce>();
      if (!reduce || reduce->combine != Combine::Max) recomputing.backward.push_back(id);
    }
    const NamedTensors results = run_schedule(legal, recomputing, target, t.inputs, 9);
    CHECK(std::ranges::all_of(numbers_of(results.at("grad.x0")),
                              [](double gradient) { return std::isfinite(gradient); }));
    CHECK_THAT(difference(run_schedule(legal, saving, target, t.inputs, 9), results),
               Catch::Matchers::Equals(""));
  }
}

}  // namespace
}  // namespace cutline::testing
