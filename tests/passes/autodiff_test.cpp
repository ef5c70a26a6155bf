#include "passes/rewrite/autodiff/autodiff.h"

#include "compiler/ir/reference/ops.h"
#include "passes/rewrite/simplify/simplify.h"
#include "runtime/error.h"
#include "tests/support/catch.h"
#include "tests/support/dice.h"
#include "tests/support/gradient_check.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

constexpr DType kF32 = DType::F32, kI64 = DType::I64;

struct Forward : TestGraph {
  Dice dice{3};

  ValueId leaf(const Tensor& contents) { return graph.differentiate.emplace_back(input(contents)); }
  ValueId leaf(const Shape& shape, double low = -1, double high = 1) {
    return leaf(dice.tensor({kF32, shape}, low, high));
  }
  ValueId leaf_of(const Numbers& numbers, DType dtype = kF32) {
    return leaf(tensor_of({dtype, {std::ssize(numbers)}}, numbers));
  }

  void check(ValueId value) {
    graph.outputs = {{"y", value}};
    verify(graph, "a test");
    CHECK_THAT(gradient_error(graph, inputs), Catch::Matchers::Equals(""));
  }

  // The gradient of the sum of `value`.
  Numbers gradient(ValueId value, ValueId by) {
    graph.outputs = {{"y", value}};
    NamedTensors given = inputs;
    given["tangent.y"] = reference::splat(1.0, b.type(value));
    return numbers_of(interpret(differentiate(graph), given).at("grad." + graph.label(by)));
  }
};

TEST_CASE_METHOD(Forward, "every scalar function's gradient matches finite differences") {
  const auto fn = static_cast<Fn>(GENERATE(range(0, static_cast<int>(std::size(kFnTable)))));
  const FnInfo& info = info_of(fn);
  if (info.domain == FnDomain::Integer || info.domain == FnDomain::Bits) return;
  INFO(info.name);
  const bool positive = fn == Fn::Sqrt || fn == Fn::Rsqrt || fn == Fn::Log || fn == Fn::Log2 ||
                        fn == Fn::Log10 || fn == Fn::Pow;
  std::vector<ValueId> operands{fn == Fn::Acosh ? leaf({3, 4}, 1.1, 3)
                                                : leaf({3, 4}, positive ? 0.1 : -0.9, 0.9)};
  if (fn == Fn::Select) operands[0] = b.map(Fn::Gt, {operands[0], b.real(0)});
  if (info.arity > 1) operands.push_back(leaf_of({0.3, -0.45, 0.7, -0.2}));
  if (info.arity > 2) operands.push_back(leaf({2, 3, 1}));
  check(b.convert(b.map(fn, operands, kF32), kF32));
}

TEST_CASE_METHOD(Forward, "gradients of views and joins match finite differences") {
  const ValueId x = leaf({2, 3, 5});
  check(b.alias(b.reshape(x, {5, 6})));
  check(b.permute(x, {2, 0, 1}));
  check(b.broadcast(b.slice(x, 1, 1, 1), {3, 2, 4, 5}));
  check(b.slice(x, 2, 1, 2, 2));
  check(b.slice(x, 2, 4, 2, -3));
  check(b.slice(x, 2, 0, 0));
  check(b.restride(x, {4, 3}, {2, 1}, 5));
  check(b.restride(x, {}, {}, 5));
  check(b.concat({x, leaf({2, 1, 5}), x}, 1));
  check(b.insert(x, leaf({2, 3, 2}), 2, 1, 2));
  check(b.convert(b.convert(x, DType::BF16), DType::F64));
}

TEST_CASE_METHOD(Forward, "gradients of reductions and scans match finite differences") {
  const Combine combine = GENERATE(Combine::Sum, Combine::Product, Combine::Min, Combine::Max);
  INFO(name_of(combine));
  const ValueId x = leaf({2, 4, 3});
  check(b.reduce(combine, x, {1}));
  check(b.reduce(combine, x, {0, 2}, DType::F64));
  check(b.scan(combine, x, 1));
}

TEST_CASE_METHOD(Forward, "gradients of max_sum_exp match finite differences") {
  const auto [maximum, sum] = b.max_sum_exp(leaf({3, 5}), {1});
  check(maximum);
  check(sum);
  check(b.map(Fn::Mul, {maximum, sum}));
}

TEST_CASE_METHOD(Forward, "gradients of products hold at zeros") {
  const ValueId x = leaf(tensor_of({kF32, {3, 4}}, {2, 0, 3, -1, 0, 2, 0, 5, 1, 2, 3, 4}));
  check(b.reduce(Combine::Product, x, {1}));
  check(b.scan(Combine::Product, x, 1));
  const ValueId index = input({kI64, {1, 4}}, {0, 0, 1, 1});
  check(b.scatter(Combine::Product, leaf(tensor_of({kF32, {3, 2}}, {1, 0, 2, 3, 0, 2})), x, {0, op::kIndexed},
                  {&index, 1}));
}

TEST_CASE_METHOD(Forward, "gradients of gathers and scatters match finite differences") {
  const ValueId table = leaf({5, 3}), updates = leaf({4, 3});
  const ValueId repeated = input({kI64, {4, 1}}, {1, 4, 1, 0}),
                distinct = input({kI64, {4, 1}}, {1, 4, 2, 0});
  const ValueId one_each = input({kI64, {5, 1}}, {2, 0, 1, 1, 0});
  check(b.gather(table, {op::kIndexed, 1}, {&repeated, 1}, {4, 3}));
  check(b.gather(table, {0, op::kIndexed}, {&one_each, 1}, {5, 1}));
  check(b.scatter(Combine::Replace, table, updates, {op::kIndexed, 1}, {&distinct, 1}));
  for (const Combine combine : {Combine::Sum, Combine::Product, Combine::Min, Combine::Max})
    check(b.scatter(combine, table, updates, {op::kIndexed, 1}, {&repeated, 1}));
}

TEST_CASE_METHOD(Forward, "gradients of matmuls match finite differences") {
  check(b.matmul(leaf({2, 3, 4}), leaf({4, 5}), leaf({5})));
  check(b.matmul(b.transpose(leaf({4, 3})), b.transpose(leaf({2, 4}))));
  const ValueId narrow = b.convert(leaf({3, 3}), DType::BF16);
  check(b.matmul(narrow, narrow, kNone, kF32));
}

TEST_CASE_METHOD(Forward, "gradients of attention match finite differences") {
  const op::AttentionOptions options{
      .scale = 0.7, .causal = GENERATE(false, true), .dropout = GENERATE(0.0, 0.4)};
  std::vector<ValueId> operands{leaf({2, 4, 3, 2}), leaf({2, 2, 4, 2}), leaf({2, 2, 4, 3})};
  if (GENERATE(false, true)) operands.push_back(b.broadcast(leaf({2, 1, 3, 4}), {2, 4, 3, 4}));
  check(b.add(op::Attention{options}, operands, {{kF32, {2, 4, 3, 3}}, {kF32, {2, 4, 3}}})[0]);
}

TEST_CASE_METHOD(Forward, "ties and zeros get PyTorch's gradients") {
  const ValueId x = leaf_of({0, 2, 2, -1}), y = leaf_of({0, 0, 2, 3});
  CHECK(gradient(b.map(Fn::Max, {x, y}), x) == Numbers{0.5, 1, 0.5, 0});
  CHECK(gradient(b.map(Fn::Min, {x, y}), y) == Numbers{0.5, 1, 0.5, 0});
  CHECK(gradient(b.reduce(Combine::Max, x, {0}), x) == Numbers{0, 0.5, 0.5, 0});
  CHECK(gradient(b.scan(Combine::Max, x, 0), x) == Numbers{1, 1, 2, 0});
  CHECK(gradient(b.map(Fn::Abs, {x}), x) == Numbers{0, 1, 1, -1});
  CHECK(gradient(b.map(Fn::Pow, {x, y}), x) == Numbers{0, 0, 4, 3});
  CHECK(gradient(b.map(Fn::Pow, {x, y}), y)[0] == 0);
  CHECK(gradient(b.map(Fn::Atan2, {x, y}), x)[0] == 0);
}

TEST_CASE_METHOD(Forward, "16-bit gradients are summed in f32") {
  // In bf16, 256 + 1 is 256.
  const ValueId x = leaf_of({1}, DType::BF16), index = input(Tensor({kI64, {512}}));
  CHECK(gradient(b.broadcast(x, {512}), x) == Numbers{512});
  CHECK(gradient(b.gather(x, {op::kIndexed}, {&index, 1}, {512}), x) == Numbers{512});
  CHECK(gradient(b.concat(std::vector<ValueId>(512, x), 0), x) == Numbers{512});
}

TEST_CASE_METHOD(Forward, "outputs get tangents and inputs get gradients") {
  const ValueId x = leaf_of({1, 2}), detached = b.alias(x, true);
  leaf_of({5, 6, 7});
  graph.origins = {{.name = "square"}};
  b.set_origin(0, Recompute::Never);
  const ValueId loss = b.reshape(b.reduce(Combine::Sum, b.map(Fn::Mul, {x, detached}), {0}), {});
  graph.outputs = {
      {"loss", loss}, {"loss", loss}, {"copy", detached}, {"best", b.reduce(Combine::ArgMax, x, {0})}};

  const Graph joint = differentiate(graph);
  REQUIRE(joint.inputs.size() == 4);
  CHECK(joint.label(joint.inputs[2].value) == "tangent.loss");
  CHECK(joint.inputs[2].tangent_of == "loss");
  CHECK(joint.differentiate.empty());
  const Node& last = *joint.producer(joint.gradients[0].value);
  CHECK(last.origin == 0);
  CHECK(last.recompute == Recompute::Free);

  const NamedTensors results = interpret(simplify(joint), inputs);
  CHECK(numbers_of(results.at("grad.x0")) == Numbers{1, 2});
  CHECK(numbers_of(results.at("grad.x1")) == Numbers{0, 0, 0});
}

TEST_CASE_METHOD(Forward, "what cannot be differentiated is named") {
  const auto message = [&] { return message_of<UserError>([&] { differentiate(graph); }); };
  const ValueId x = leaf({3});
  graph.origins = {{.name = "pool", .op = "max_pool1d"}};
  b.set_origin(0);

  SECTION("an integer input") {
    leaf(Tensor({kI64, {2}}));
    CHECK(message() == "input 'x1' is i64, but only floating-point inputs can be differentiated");
  }
  SECTION("an opaque op on the way") {
    output(b.add_one(op::LibraryCall{Routine::External, "max_pool1d"}, {x}, {kF32, {1}}));
    CHECK_THAT(message(), mentions("node 'pool'") && mentions("'max_pool1d'"));
  }
  SECTION("but not an opaque op off the way") {
    output(b.map(Fn::Mul, {x, b.add_one(op::LibraryCall{Routine::External, "max_pool1d"}, {b.alias(x, true)},
                                        {kF32, {1}})}));
    CHECK(differentiate(graph).gradients.size() == 1);
  }
  SECTION("an input with a tangent's name") {
    b.input("tangent.y0", {kF32, {3}});
    output(x);
    CHECK_THAT(message(), mentions("input 'tangent.y0'"));
  }
}

}  // namespace
}  // namespace cutline::testing
