#include "passes/rewrite/layouts/follow_layouts.h"

#include "passes/rewrite/simplify/simplify.h"
#include "tests/support/catch.h"
#include "tests/support/dice.h"
#include "tests/support/expectation.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

// Small integers, so that every order of summing gives one answer.
ValueId image(TestGraph& t, const Shape& shape) {
  const ValueId input = t.input(Dice(t.inputs.size()).tensor({DType::I64, shape}, -9, 9));
  t.graph.inputs.back().strides = {shape[1] * shape[2] * shape[3], 1, shape[1] * shape[3], shape[1]};
  return t.b.convert(input, DType::F32);
}

TEST_CASE("work on images keeps their channels innermost, and gives the same numbers") {
  const int64_t batch = GENERATE(1, 3), height = GENERATE(1, 4);
  TestGraph t;
  Builder& b = t.b;
  const ValueId x = image(t, {batch, 6, height, 5}), y = image(t, {batch, 2, height, 5});
  const ValueId centred = b.map(Fn::Sub, {x, b.reduce(Combine::Sum, x, {0, 2, 3})});
  const ValueId groups = b.reshape(centred, {batch, 2, 3, height * 5});
  const ValueId grouped =
      b.reshape(b.map(Fn::Add, {groups, b.reduce(Combine::Max, groups, {2, 3})}), b.shape(x));
  const ValueId joined = b.concat({b.map(Fn::Mul, {grouped, b.iota({6, 1, 1})}), y}, 1);
  const ValueId padded = b.insert(b.splat(7.0, {DType::F32, {batch, 8, height, 8}}), joined, 3, 2);
  t.output(b.map(Fn::Neg, {b.slice(padded, 1, 1, 4)}));
  t.output(b.reduce(Combine::ArgMax, joined, {1}));

  const Graph turned = simplify(follow_layouts(t.graph).value());
  verify(turned, "layouts");
  CHECK_THAT(difference(interpret(t.graph, t.inputs), interpret(turned, t.inputs)),
             Catch::Matchers::Equals(""));
  for (const Node& node : turned.nodes) {
    const Shape& shape = turned.type(node.result()).shape;
    if (node.kind() == OpKind::Pointwise && height > 1) CHECK(shape[1] % height == 0);
  }
}

TEST_CASE("row-major images, heads and updated weights are left as they are") {
  TestGraph t;
  t.output(t.b.map(Fn::Neg, {t.b.input("heads", {DType::F32, {2, 3, 4, 5}}, Role::Data, {60, 5, 15, 1})}));
  t.output(t.b.map(Fn::Neg, {t.b.input("pixel", {DType::F32, {2, 3, 1, 1}})}));
  CHECK(!follow_layouts(t.graph));
  const ValueId weights = t.b.input("weights", {DType::F32, {2, 3, 4, 5}}, Role::Data, {60, 1, 15, 3});
  const ValueId negated = t.b.map(Fn::Neg, {t.b.copy(weights)});
  CHECK(follow_layouts(t.graph));
  t.graph.updates.push_back({weights, negated});
  CHECK(!follow_layouts(t.graph));
}

}  // namespace
}  // namespace cutline::testing
