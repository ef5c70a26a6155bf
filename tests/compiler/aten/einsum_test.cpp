#include "compiler/aten/einsum.h"

#include <algorithm>

#include "tests/compiler/aten/graphs.h"

namespace cutline::testing {
namespace {

Graph contracted(std::string_view equation, const std::vector<Shape>& shapes) {
  Graph graph;
  Builder builder(graph);
  std::vector<ValueId> operands;
  operands.reserve(shapes.size());
  for (const Shape& shape : shapes) operands.push_back(builder.input("x", {DType::F32, shape}));
  graph.outputs.push_back({"y", aten::contract(builder, aten::parse_einsum(equation, shapes), operands)});
  verify(graph, "einsum");
  return graph;
}

int64_t flops_of(const Graph& graph) {
  int64_t flops = 0;
  for (const Node& one : graph.nodes) flops += matrix_flops(graph, one);
  return flops;
}

int64_t largest_value(const Graph& graph) {
  int64_t elements = 0;
  for (const Value& value : graph.values) elements = std::max(elements, value.type.elements());
  return elements;
}

}  // namespace

TEST_CASE("A bad equation's message points at the place") {
  const auto refusal = [](std::string_view equation, const std::vector<Shape>& shapes = {{2, 3}, {4, 5}}) {
    return message_of<UserError>([&] { aten::parse_einsum(equation, shapes); });
  };
  CHECK(refusal("ij,jk->ik") ==
        "index 'j' has size 4 in operand 1, but size 3 in an earlier one\n  ij,jk->ik\n     ^");
  CHECK(refusal("ij,kl->iz") == "the output's index 'z' is in no operand\n  ij,kl->iz\n          ^");
  CHECK_THAT(refusal("ij,kl->ii"), mentions("'i' appears twice in the output"));
  CHECK_THAT(refusal("ii,kl"), mentions("'i' repeats in operand 0 with sizes 2 and 3"));
  CHECK_THAT(refusal("ij,k"), mentions("operand 1 has shape [4, 5]"));
  CHECK_THAT(refusal("ij"), mentions("1 operands, and 2 tensors"));
  CHECK_THAT(refusal("i1,kl"), mentions("must be a letter"));
  CHECK_THAT(refusal("i..,kl"), mentions("three dots"));
  CHECK_THAT(refusal("...i...,kl"), mentions("only one ellipsis"));
  CHECK_THAT(refusal("ij,kl->i->j"), mentions("one '->'"));
  CHECK_THAT(refusal("...i,...k"), mentions("the ellipsis has size 4"));
}

TEST_CASE("Operands meet in the cheapest order") {
  const int64_t thin = int64_t{2} * 512 * 512 * 8;
  CHECK(flops_of(contracted("ab,bc,cd->ad", {{512, 512}, {512, 512}, {512, 8}})) == 2 * thin);
  CHECK(flops_of(contracted("ab,bc,cd->ad", {{8, 512}, {512, 512}, {512, 512}})) == 2 * thin);
  // Left to right would start with an outer product.
  CHECK(largest_value(contracted("ab,cd,bc->ad", {{64, 64}, {64, 64}, {64, 64}})) == 64 * 64);
}

TEST_CASE("A long chain is ordered greedily, and well") {
  std::string equation;
  for (char index = 'a'; index < 'a' + 20; ++index) equation += {index, static_cast<char>(index + 1), ','};
  equation.pop_back();
  std::vector<Shape> shapes(20, {256, 256});
  shapes.back() = {256, 4};
  CHECK(flops_of(contracted(equation, shapes)) == int64_t{19} * 2 * 256 * 256 * 4);
}

TEST_CASE("Each pair gets a matmul only where one pays") {
  const auto matmuls = [](std::string_view equation, const std::vector<Shape>& shapes) {
    const Graph graph = contracted(equation, shapes);
    CHECK(count_of<op::Broadcast>(graph) == 0);
    return count_of<op::LibraryCall>(graph);
  };
  CHECK(matmuls("bhqd,bhkd->bhqk", {{2, 4, 32, 16}, {2, 4, 32, 16}}) == 1);
  CHECK(matmuls("bi,bi->b", {{1000, 64}, {1000, 64}}) == 0);
  CHECK(matmuls("i,j->ij", {{100}, {100}}) == 0);
  CHECK(matmuls("bij,bjk->bik", {{1000, 3, 3}, {1000, 3, 3}}) == 0);
  CHECK(matmuls("...c,...c->...", {{64, 1, 3}, {1, 2, 3}}) == 0);
}

TEST_CASE("A batch against one shared matrix is one matmul") {
  const Graph graph = contracted("bij,bjk->bik", {{16, 8, 32}, {1, 32, 24}});
  const auto product = std::ranges::find_if(graph.nodes, [](const Node& one) { return one.is_matmul(); });
  REQUIRE(product != graph.nodes.end());
  CHECK(graph.type(product->result()).shape == Shape{128, 24});
}

}  // namespace cutline::testing
