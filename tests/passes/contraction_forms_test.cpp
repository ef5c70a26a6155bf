#include "tests/passes/contraction_cases.h"

namespace cutline::testing {
namespace {

using Shapes = std::vector<Shape>;

struct Spelled : ContractionCase {
  using ContractionCase::ContractionCase;

  ValueId large(Shape shape, DType dtype = DType::F32) {
    return b.input("x" + std::to_string(graph.inputs.size()), {dtype, std::move(shape)});
  }

  // [..., M, K] by [..., K, N], without a matmul.
  ValueId multiplied_and_summed(ValueId lhs, ValueId rhs) {
    Shape left = b.shape(lhs), right = b.shape(rhs);
    left.push_back(1);
    right.insert(right.end() - 2, 1);
    const ValueId products = b.map(Fn::Mul, {b.reshape(lhs, left), b.reshape(rhs, right)});
    return b.reduce(Combine::Sum, products, {b.rank(products) - 2});
  }

  // A view with the given shape, of an input that may be smaller, larger or in another order.
  ValueId random_view(const Shape& shape) {
    const std::vector<int> order = dice.permutation(static_cast<int>(shape.size()));
    Shape stored(shape.size());
    for (size_t dim = 0; dim < shape.size(); ++dim)
      stored[order[dim]] = dice.one_in(4) ? 1 : dice.one_in(6) ? 2 * shape[dim] + 1 : shape[dim];
    ValueId value = leaf(stored);
    if (dice.one_in(3)) graph.inputs.back().strides = dice.strides(stored);
    value = b.permute(value, order);
    for (int dim = 0; dim < std::ssize(shape); ++dim) {
      if (b.shape(value)[dim] > shape[dim]) value = b.slice(value, dim, 1, shape[dim], dice.between(1, 2));
    }
    return b.broadcast(value, shape);
  }

  void random_contraction() {
    const auto size = [&] { return dice.pick<int64_t>({1, 2, 2, 3, 4, 6}); };
    const int64_t outer = size(), inner = size(), rows = size(), depth = size(), deeper = size(),
                  columns = size();
    const ValueId lhs =
        b.reshape(random_view({outer, inner, rows, depth, deeper}), {outer * inner, rows, depth * deeper});
    const ValueId rhs = b.reshape(random_view({inner, outer, depth, deeper, columns}),
                                  {outer * inner, depth * deeper, columns});
    ValueId result = dice.one_in(3) ? multiplied_and_summed(lhs, rhs)
                                    : b.matmul(lhs, rhs, dice.one_in(4) ? leaf({columns}) : kNone);
    if (dice.one_in(2)) {
      result = b.permute(b.reshape(result, {outer, inner, rows, columns}), dice.permutation(4));
      result = b.reduce(Combine::Sum, result, {static_cast<int>(dice.below(4))});
    }
    output(result);
  }
};

TEST_CASE("a contraction has one form however it is spelled") {
  const std::string device = GENERATE("cpu", "h100");
  const auto [lhs, rhs, expected] = GENERATE(table<Shape, Shape, Shapes>({
      {{256, 128}, {128, 64}, {{256, 64}}},
      {{32, 64, 48}, {32, 48, 96}, {{32, 64, 96}}},
      {{32, 64, 48}, {48, 96}, {{2048, 96}}},
      {{65536, 2, 2}, {65536, 2, 2}, {}},
      {{65536, 1, 64}, {65536, 64, 1}, {}},
      {{4096, 16, 1}, {4096, 1, 16}, {}},
  }));
  for (const bool by_hand : {false, true}) {
    INFO(device << " " << to_string(lhs) << to_string(rhs) << by_hand);
    Spelled test;
    test.device = load_device(device);
    const ValueId a = test.large(lhs), b = test.large(rhs);
    test.output(by_hand ? test.multiplied_and_summed(a, b) : test.b.matmul(a, b));
    CHECK(matmul_shapes(test.unchecked()) == expected);
  }
}

TEST_CASE_METHOD(Spelled, "a shared matrix and its gradient are one matmul each") {
  output(b.matmul(leaf({8, 16, 24}), leaf({24, 32})));
  add_backward();
  const Graph result = planned();
  CHECK_THAT(matmul_shapes(result), Catch::Matchers::UnorderedEquals(Shapes{{128, 32}, {128, 24}, {24, 32}}));
  CHECK(count_ops(result, "reduce") == 0);
}

TEST_CASE_METHOD(Spelled, "a shared matrix on the left stays a batch, which needs no copy") {
  output(b.matmul(large({64, 64}), large({32, 64, 256})));
  CHECK(matmul_shapes(unchecked()) == Shapes{{32, 64, 256}});
}

TEST_CASE_METHOD(Spelled, "dot products of expanded operands are the matmul that they stand for") {
  const Shape all{24, 32, 16};
  output(b.matmul(b.reshape(b.broadcast(leaf({24, 1, 16}), all), {768, 1, 16}),
                  b.reshape(b.broadcast(leaf({1, 32, 16}), all), {768, 16, 1})));
  CHECK(matmul_shapes(planned()) == Shapes{{24, 32}});
}

TEST_CASE_METHOD(Spelled, "short dots whose batch is innermost are written in place") {
  output(b.permute(b.matmul(large({2, 1024, 8}), large({2, 8, 1024})), {1, 2, 0}));
  CHECK(matmul_shapes(unchecked()).empty());
}

TEST_CASE_METHOD(Spelled, "a CPU makes a narrow result transposed") {
  output(b.matmul(leaf({256, 256}), leaf({256, 4}), leaf({4})));
  CHECK(matmul_shapes(planned()) == Shapes{{4, 256}});
}

TEST_CASE_METHOD(Spelled, "small operands of a fused loop are repacked for its lanes") {
  output(b.reduce(Combine::Sum, b.map(Fn::Mul, {leaf({1, 64, 2, 2}), leaf({256, 1, 2, 2})}), {3}));
  device.matrix_flops_32 = 1;
  const Graph result = planned();
  CHECK(std::ranges::count_if(result.nodes, [&](const Node& node) { return is_copy(result, node); }) == 1);
}

TEST_CASE_METHOD(Spelled, "a sum of products stays one") {
  SECTION("if an f16 product could overflow") {
    output(multiplied_and_summed(large({128, 128}, DType::F16), large({128, 128}, DType::F16)));
  }
  SECTION("of integers") {
    output(multiplied_and_summed(large({128, 128}, DType::I32), large({128, 128}, DType::I32)));
  }
  SECTION("if the products are wanted too") {
    const ValueId sum = multiplied_and_summed(large({128, 128}), large({128, 128}));
    output(sum);
    output(graph.producer(sum)->operands[0]);
  }
  SECTION("if the products have a mark of their own") {
    const ValueId sum = multiplied_and_summed(large({128, 128}), large({128, 128}));
    output(sum);
    graph.nodes[graph.values[sum].producer - 1].recompute = Recompute::Never;
  }
  CHECK(matmul_shapes(unchecked()).empty());
}

TEST_CASE_METHOD(Spelled, "a new form keeps the name and the mark, and says why it was chosen") {
  graph.origins.push_back({.name = "y", .op = "sum"});
  b.set_origin(0, Recompute::Never);
  output(named("y", multiplied_and_summed(large({128, 64}), large({64, 32}))));
  ContractionNotes notes;
  const Graph result = choose_contraction_forms(graph, device, notes);
  CHECK(result.label(result.outputs[0].value) == "y");
  CHECK(
      std::ranges::all_of(result.nodes, [](const Node& node) { return node.recompute == Recompute::Never; }));
  REQUIRE(notes.size() == 1);
  CHECK(notes[0].node == "y");
  CHECK_THAT(notes[0].choice, Catch::Matchers::StartsWith("[128, 64] x [64, 32] is one matmul: predicted"));
}

TEST_CASE("every form of a random contraction gives its values and gradients") {
  int64_t matmuls_added = 0, matmuls_removed = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    INFO("seed " << seed);
    Spelled test(seed);
    test.random_contraction();
    test.add_backward();
    // Devices on which either form wins even at these sizes.
    test.device = load_device(seed % 3 == 0 ? "h100" : "cpu");
    test.device.launch_seconds = 0;
    test.device.matrix_flops_32 *= seed % 2 == 0 ? 1e-3 : 1e3;
    const int64_t change = count_ops(test.planned(), "matmul") - count_ops(test.graph, "matmul");
    matmuls_added += change > 0;
    matmuls_removed += change < 0;
  }
  CHECK(matmuls_added > 0);
  CHECK(matmuls_removed > 50);
}

}  // namespace
}  // namespace cutline::testing
