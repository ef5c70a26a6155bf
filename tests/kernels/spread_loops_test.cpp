// Long scatters and scans on a GPU. The terms are small integers, so every order of summing gives one answer.
#include <array>
#include <cmath>

#include "tests/kernels/harness.h"
#include "tests/support/catch.h"
#include "tests/support/expectation.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

constexpr int64_t kProcessors = 132;

ValueId whole_numbers(TestGraph& t, const TensorType& type, int64_t low, int64_t high) {
  const Tensor drawn = Dice(t.inputs.size()).tensor({DType::I64, type.shape}, low, high);
  return t.b.convert(t.input(drawn), type.dtype);
}

ValueId index(TestGraph& t, const Shape& shape, int64_t size, int64_t highest) {
  return t.b.check_index(whole_numbers(t, {DType::I64, shape}, 0, highest), size, false);
}

ValueId before_update(Builder& b, ValueId input) {
  b.set_origin(kNone, Recompute::Never);
  const ValueId copy = b.copy(input);
  b.set_origin(kNone);
  return copy;
}

Program program_of(const Graph& graph) {
  const Graph legal = legal_graph(graph, Target::Cuda);
  return compile_for(legal, saving_everything(legal), Target::Cuda);
}

int64_t elements_of(const KernelCode& kernel) {
  const std::string size = kernel.name.substr(kernel.name.find('_') + 1);
  return std::stoll(size) * std::stoll(size.substr(size.find('x') + 1));
}

void check_exactly(const TestGraph& t) {
  for (const KernelCode& kernel : program_of(t.graph).kernels) CHECK(!kernel.name.starts_with("scatter"));
  CHECK_THAT(difference(interpret(t.graph, t.inputs), run_on(Target::Cuda, t.graph, t.inputs)),
             Catch::Matchers::Equals(""));
}

TEST_CASE("a long scatter of rows is sorted, however its indices are spread") {
  const auto [combine, dtype, rows, places, highest] = GENERATE(
      table<Combine, DType, int64_t, int64_t, int64_t>({{Combine::Sum, DType::F32, 257, 1000, 999},
                                                        {Combine::Sum, DType::F32, 4100, 9, 0},
                                                        {Combine::Sum, DType::I32, 1024, 40, 30},
                                                        {Combine::Sum, DType::Bool, 300, 200, 199},
                                                        {Combine::Max, DType::BF16, 300, 200, 199},
                                                        {Combine::Replace, DType::F16, 700, 90, 80}}));
  CAPTURE(name_of(combine), name_of(dtype), rows);
  TestGraph t;
  const ValueId base = whole_numbers(t, {dtype, {places, 12}}, -9, 9);
  const ValueId updates = whole_numbers(t, {dtype, {rows, 12}}, -9, 9);
  t.output(t.b.scatter(combine, base, updates, {op::kIndexed, 1},
                       std::array{index(t, {rows, 1}, places, highest)}));
  check_exactly(t);
}

TEST_CASE("a long scatter takes two indices, one for each batch, and covers part of its base") {
  TestGraph t;
  const ValueId base = whole_numbers(t, {DType::F32, {6, 5, 4, 6}}, -9, 9);
  const ValueId updates = whole_numbers(t, {DType::F32, {20, 4, 15, 3}}, -9, 9);
  const std::array indices{index(t, {20, 1, 1, 3}, 5, 4),
                           t.b.broadcast(index(t, {1, 1, 15, 1}, 6, 5), {20, 4, 15, 3})};
  t.output(t.b.scatter(Combine::Sum, base, updates, {1, op::kIndexed, 3, op::kIndexed}, indices));
  check_exactly(t);
}

TEST_CASE("a long scatter into a large input changes it in place") {
  const auto [combine, dtype, columns, indices, highest] = GENERATE(
      table<Combine, DType, int64_t, Shape, int64_t>({{Combine::Sum, DType::F32, 12, {700, 1}, 2999},
                                                      {Combine::Sum, DType::F32, 1, {700, 1}, 2},
                                                      {Combine::Sum, DType::I32, 1, {1, 1}, 2999},
                                                      {Combine::Max, DType::BF16, 5, {700, 5}, 90},
                                                      {Combine::Sum, DType::Bool, 16, {700, 1}, 200},
                                                      {Combine::Replace, DType::F16, 13, {700, 1}, 80}}));
  CAPTURE(name_of(combine), name_of(dtype), columns);
  TestGraph t;
  const ValueId base = t.input(Dice(0).tensor({dtype, {3001, 16}}, 1, 1));
  const ValueId updates = whole_numbers(t, {dtype, {700, columns}}, -9, 9);
  t.graph.updates.push_back({base, t.b.scatter(combine, before_update(t.b, base), updates, {op::kIndexed, 1},
                                               std::array{index(t, indices, 3001, highest)})});
  t.output(t.b.reduce(Combine::Max, updates, {0}));
  check_exactly(t);
  for (const KernelCode& kernel : program_of(t.graph).kernels) CHECK(elements_of(kernel) % 3001 != 0);
}

TEST_CASE("a long scan goes in runs, whole or not") {
  const auto [combine, dtype, shape, dim] =
      GENERATE(table<Combine, DType, Shape, int>({{Combine::Sum, DType::F32, {3, 8193}, 1},
                                                  {Combine::Sum, DType::I64, {1024, 3}, 0},
                                                  {Combine::Max, DType::BF16, {2, 300, 5}, 1}}));
  TestGraph t;
  t.output(t.b.scan(combine, whole_numbers(t, {dtype, shape}, -99, 99), dim));
  check_exactly(t);
}

TEST_CASE("a few rows of many columns are summed in narrower vectors") {
  const int64_t columns = GENERATE(15632, 20001);
  TestGraph t;
  const ValueId x = whole_numbers(t, {DType::BF16, {64, columns}}, -3, 3);
  t.output(t.b.reduce(Combine::Sum, x, {0}));
  t.output(t.b.scan(Combine::Sum, x, 0));
  check_exactly(t);
}

TEST_CASE("a run of a long product may pass f32's range") {
  TestGraph t;
  Numbers factors(400, 1);
  factors[0] = 0x1p-100;
  factors[40] = factors[41] = 0x1p100;
  t.output(t.b.scan(Combine::Product, t.input({DType::F32, {400}}, factors), 0));
  check_exactly(t);
}

TEST_CASE("a few long rows find their maximum and sum in pieces, empty ones too") {
  constexpr int64_t kLength = 340001;
  Tensor x = Dice(0).tensor({DType::F32, {3, kLength}}, -9, 9);
  for (int64_t i = kLength + 20000; i < 3 * kLength; ++i) x.set_real(i, -HUGE_VAL);
  TestGraph t;
  const auto [max, sum] = t.b.max_sum_exp(t.input(x), {1});
  t.output(max);
  t.output(sum);
  const NamedTensors got = run_on(Target::Cuda, t.graph, t.inputs);
  CHECK(numbers_of(got.at("y0")) == t.numbers(max));
  const Numbers sums = numbers_of(got.at("y1")), exact = t.numbers(sum);
  for (const int row : {0, 1}) CHECK(std::abs(sums[row] / exact[row] - 1) < 1e-6);
  CHECK(std::isnan(sums[2]));
}

TEST_CASE("a scatter of over a million elements has a block for each processor, in place too") {
  Graph graph;
  Builder b(graph);
  const auto input = [&](DType dtype, Shape shape) {
    return b.input("x" + std::to_string(graph.inputs.size()), {dtype, std::move(shape)});
  };
  const auto output = [&](ValueId value) {
    graph.outputs.push_back({"y" + std::to_string(graph.outputs.size()), value});
  };
  const ValueId messages = input(DType::F32, {1 << 18, 16});
  for (const int64_t columns : {1, 16}) {
    const ValueId targets =
        b.check_index(b.broadcast(input(DType::I64, {1 << 18, columns}), b.shape(messages)), 100000, false);
    output(b.scatter(Combine::Sum, b.splat(0.0, {DType::F32, {100000, 16}}), messages, {op::kIndexed, 1},
                     std::array{targets}));
  }
  const ValueId table = input(DType::F32, {1 << 30, 32});
  const ValueId rows = b.check_index(input(DType::I64, {1 << 15, 1}), 1 << 30, false);
  graph.updates.push_back(
      {table, b.scatter(Combine::Sum, before_update(b, table), input(DType::F32, {1 << 15, 32}),
                        {op::kIndexed, 1}, std::array{rows})});
  int large = 0;
  for (const KernelCode& kernel : program_of(graph).kernels) {
    if (elements_of(kernel) < 1000000) continue;
    ++large;
    CAPTURE(kernel.name);
    CHECK(kernel.grid[0] >= kProcessors);
  }
  CHECK(large >= 3);
}

}  // namespace
}  // namespace cutline::testing
