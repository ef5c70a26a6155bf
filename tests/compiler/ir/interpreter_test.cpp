#include "compiler/ir/interpreter.h"

#include <cmath>
#include <limits>

#include "runtime/error.h"
#include "tests/support/catch.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

constexpr DType kF32 = DType::F32, kBF16 = DType::BF16, kI64 = DType::I64;
constexpr double kInf = std::numeric_limits<double>::infinity();

struct Matrix : TestGraph {
  ValueId x = input({kF32, {2, 3}}, {1, 2, 3, 4, 5, 6});
};

TEST_CASE_METHOD(Matrix, "the interpreter moves elements as op.h says") {
  CHECK(numbers(b.transpose(x)) == Numbers{1, 4, 2, 5, 3, 6});
  CHECK(numbers(b.slice(x, 1, 2, 2, -2)) == Numbers{3, 1, 6, 4});
  CHECK(numbers(b.broadcast(b.slice(x, 1, 1, 1), {2, 2})) == Numbers{2, 2, 5, 5});
  CHECK(numbers(b.restride(x, {3, 2}, {1, 2}, 1)) == Numbers{2, 4, 3, 5, 4, 6});
  CHECK(numbers(b.concat({b.slice(x, 1, 2, 1), x}, 1)) == Numbers{3, 1, 2, 3, 6, 4, 5, 6});
  CHECK(numbers(b.insert(x, b.splat(0.5, {kF32, {2, 2}}), 1, 0, 2)) == Numbers{0.5, 2, 0.5, 0.5, 5, 0.5});
  CHECK(numbers(b.iota({2, 2})) == Numbers{0, 1, 2, 3});
  CHECK(numbers(b.add_one(op::Constant{"\x01\xff"}, {}, {DType::I8, {2}})) == Numbers{1, -1});
}

TEST_CASE_METHOD(Matrix, "the interpreter gathers, and scatters in order") {
  const ValueId index = b.check_index(input({DType::I32, {1, 3}}, {-1, 0, 2}), 3, true);
  const std::vector<int> from{0, op::kIndexed};
  const auto scatter = [&](Combine combine) { return numbers(b.scatter(combine, x, x, from, {&index, 1})); };
  CHECK(numbers(b.gather(x, from, {&index, 1}, {2, 3})) == Numbers{3, 1, 3, 6, 4, 6});
  CHECK(scatter(Combine::Replace) == Numbers{2, 2, 3, 5, 5, 6});
  CHECK(scatter(Combine::Sum) == Numbers{3, 2, 7, 9, 5, 16});
  CHECK(scatter(Combine::Min) == Numbers{1, 2, 1, 4, 5, 4});
}

TEST_CASE_METHOD(Matrix, "the interpreter reduces, scans and multiplies") {
  CHECK(numbers(b.reduce(Combine::Sum, x, {0})) == Numbers{5, 7, 9});
  CHECK(numbers(b.reduce(Combine::Product, x, {0, 1}, kI64)) == Numbers{720});
  CHECK(numbers(b.reduce(Combine::Sum, b.slice(x, 1, 0, 0), {1})) == Numbers{0, 0});
  CHECK(numbers(b.scan(Combine::Product, x, 1)) == Numbers{1, 2, 6, 4, 20, 120});
  CHECK(numbers(b.add_one(op::ColumnReduce{Combine::Sum, 2}, {b.transpose(x)}, {kF32, {2, 2}})) ==
        Numbers{3, 9, 3, 6});
  CHECK(numbers(b.matmul(x, b.transpose(x), input({kF32, {2}}, {100, 200}))) == Numbers{114, 232, 132, 277});
  const auto [maximum, sum] = b.max_sum_exp(x, {1});
  CHECK(numbers(maximum) == Numbers{3, 6});
  CHECK(numbers(sum)[1] == static_cast<float>(1 + std::exp(-1) + std::exp(-2)));
}

TEST_CASE_METHOD(TestGraph, "in the interpreter NaN is the most extreme, and the first extreme wins") {
  const ValueId x = input({kF32, {2, 3}}, {1, NAN, NAN, 7, 2, 7});
  CHECK(numbers(b.reduce(Combine::ArgMax, x, {1})) == Numbers{1, 0});
  CHECK(numbers(b.reduce(Combine::ArgMin, x, {1})) == Numbers{1, 1});
  CHECK(std::isnan(numbers(b.reduce(Combine::Min, x, {1}))[0]));
  CHECK(std::isnan(numbers(b.map(Fn::Max, {b.real(0), x}))[1]));
}

TEST_CASE_METHOD(TestGraph, "the interpreter rounds each elementwise op once") {
  const ValueId x = input({kBF16, {1}}, {256}), one = b.real(1);
  const ValueId twice = b.map(Fn::Add, {b.map(Fn::Add, {x, one}), one});
  CHECK(numbers(twice) == Numbers{256});
  CHECK(numbers(twice, {.float64 = true}) == Numbers{258});
  CHECK(tensor(twice, {.float64 = true}).type().dtype == DType::F64);
  // The number is not rounded to bf16 first.
  CHECK(numbers(b.map(Fn::Add, {x, b.real(1.001)})) == Numbers{258});
  const ValueId near_one = input({kF32, {1}}, {1 + 0x1p-23});
  CHECK(numbers(b.map(Fn::Fma, {near_one, near_one, b.real(-1 - 0x1p-22)})) == Numbers{0x1p-46});
  CHECK(numbers(b.map(Fn::Round, {input({kF32, {3}}, {0.5, 1.5, -2.5})})) == Numbers{0, 2, -2});
}

TEST_CASE_METHOD(TestGraph, "the interpreter's integers wrap and never trap") {
  const ValueId x = input({DType::I8, {4}}, {-128, -7, 7, 100}), y = input({DType::I8, {4}}, {-1, 2, 0, 8});
  CHECK(numbers(b.map(Fn::Div, {x, y})) == Numbers{-128, -3, 0, 12});
  CHECK(numbers(b.map(Fn::Rem, {x, y})) == Numbers{0, -1, 0, 4});
  CHECK(numbers(b.map(Fn::Mul, {x, y})) == Numbers{-128, -14, 0, 32});
  CHECK(numbers(b.map(Fn::Shl, {x, y})) == Numbers{0, -28, 7, 0});
  CHECK(numbers(b.map(Fn::Shr, {x, y})) == Numbers{-1, -2, 7, 0});
  CHECK(numbers(b.map(Fn::Not, {y}, DType::Bool)) == Numbers{0, 0, 1, 0});
  const ValueId lowest = b.integer(std::numeric_limits<int64_t>::min());
  CHECK(numbers(b.map(Fn::Div, {lowest, b.integer(-1)})) == Numbers{-0x1p63});
}

TEST_CASE_METHOD(TestGraph, "the interpreter's random numbers are SplitMix64's") {
  // From state 0, SplitMix64 gives 0xe220a8397b1dcdaf. Seed 0 starts there, and takes that as its first
  // stream's step.
  const InterpretOptions options{.seed = 0};
  const ValueId bits = b.random(0, b.iota({1}), DType::I64);
  CHECK(numbers(b.map(Fn::Shr, {bits, b.integer(40)}), options) == Numbers{0x482182});
  const Numbers floats{0xc49584 * 0x1p-24, 0x473f1 * 0x1p-24};
  CHECK(numbers(b.random(0, b.iota({2})), options) == floats);
  CHECK(numbers(b.random(1, b.iota({2})), options) != floats);
}

TEST_CASE_METHOD(TestGraph,
                 "the interpreter's attention is causal, grouped, and zero on a fully masked row") {
  const ValueId q = b.splat(0.0, {kF32, {1, 2, 2, 1}}), v = input({kF32, {1, 1, 2, 1}}, {2, 4});
  const ValueId mask = input({kF32, {1, 2, 2, 2}}, {0, 0, 0, 0, -kInf, 0, -kInf, 0});
  const auto results =
      b.add(op::Attention{{.causal = true}}, {q, v, v, mask}, {b.type(q), {kF32, {1, 2, 2}}});
  CHECK(numbers(results[0]) == Numbers{2, 3, 0, 4});
  CHECK(numbers(results[1]) == Numbers{0, std::log(2.0F), 0, 0});
}

TEST_CASE_METHOD(Matrix, "the interpreter joins and sums a loop's trips, the ragged last one too") {
  const auto body_for = [](int64_t size) {
    auto body = std::make_shared<Graph>();
    Builder inner(*body);
    const ValueId piece = inner.input("piece", {kF32, {2, size}});
    body->outputs = {{"running", inner.scan(Combine::Sum, piece, 1)},
                     {"total", inner.reduce(Combine::Sum, piece, {1})}};
    return body;
  };
  const auto results =
      b.add(op::Loop{body_for(2), body_for(1), 3, 2, {1}, {1, op::kWhole}}, {x}, {b.type(x), {kF32, {2, 1}}});
  CHECK(numbers(results[0]) == Numbers{1, 3, 3, 4, 9, 6});
  CHECK(numbers(results[1]) == Numbers{6, 15});
}

TEST_CASE_METHOD(Matrix, "the interpreter names outputs, gradients and updated inputs") {
  const ValueId tangent = b.input("tangent.y0", {kF32, {}}, Role::Tangent);
  graph.inputs.back().default_value = 2;
  const ValueId old = b.copy(x);
  output(old);
  graph.updates = {{x, b.map(Fn::Neg, {old})}};
  graph.gradients = {{"x0", b.map(Fn::Mul, {old, tangent})}};
  const NamedTensors results = interpret(graph, inputs);
  CHECK(results.at("y0").real(5) == 6);
  CHECK(results.at("x0").real(5) == -6);
  CHECK(results.at("grad.x0").real(5) == 12);
  CHECK(inputs.at("x0").real(5) == 6);
}

TEST_CASE_METHOD(Matrix, "the interpreter says what is wrong with its input") {
  const auto message = [&] { return message_of<UserError>([&] { interpret(graph, inputs); }); };
  graph.origins = {{.name = "gather"}};
  b.set_origin(0);
  SECTION("an index") {
    output(b.check_index(input({kI64, {2}}, {4, 7}), 5, true));
    CHECK(message() == "index 7 is out of range for size 5 in node 'gather'");
  }
  SECTION("a negative index that does not wrap") {
    output(b.check_index(input({kI64, {1}}, {-1}), 5, false));
    CHECK_THAT(message(), mentions("index -1 is out of range"));
  }
  SECTION("a missing input") {
    inputs.clear();
    CHECK(message() == "input 'x0' is missing; it must be f32[2, 3]");
  }
  SECTION("a wrong type") {
    inputs["x0"] = Tensor({kBF16, {2, 3}});
    CHECK(message() == "input 'x0' is bf16[2, 3], but must be f32[2, 3]");
  }
  SECTION("an opaque op") {
    output(b.add_one(op::LibraryCall{Routine::External, "sort"}, {x}, b.type(x)));
    CHECK(message() == "node 'gather' cannot be run: its op 'sort' is not known");
  }
}

}  // namespace
}  // namespace cutline::testing
