#include "passes/rewrite/attention/attention.h"

#include <cmath>

#include "compiler/ir/text.h"
#include "tests/support/catch.h"
#include "tests/support/dice.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

struct Dimensions {
  int64_t batch, heads, groups, rows, keys, depth = 4, width = 3;
};

// Attention and its backward on inputs named q, k, v, d_output and perhaps mask. Every result is an output.
void add_attention(Builder& b, const Dimensions& s, DType dtype, const op::AttentionOptions& options,
                   bool masked) {
  const TensorType output{dtype, {s.batch, s.heads, s.rows, s.width}};
  std::vector<TensorType> types{{dtype, {s.batch, s.heads, s.rows, s.depth}},
                                {dtype, {s.batch, s.groups, s.keys, s.depth}},
                                {dtype, {s.batch, s.groups, s.keys, s.width}}};
  if (masked) types.push_back({dtype, {s.batch, s.heads, s.rows, s.keys}});
  const char* names[] = {"q", "k", "v", "mask"};
  std::vector<ValueId> operands;
  operands.reserve(types.size());
  for (const TensorType& type : types) operands.push_back(b.input(names[operands.size()], type));

  std::vector<ValueId> results =
      b.add(op::Attention{options}, operands, {output, {arithmetic_type(dtype), {s.batch, s.heads, s.rows}}});
  operands.insert(operands.begin() + 3, results.begin(), results.end());
  operands.insert(operands.begin(), b.input("d_output", output, Role::Tangent));
  for (const ValueId gradient : b.add(op::AttentionBackward{options}, operands, types))
    results.push_back(gradient);
  for (const ValueId result : results) {
    Graph& graph = b.graph();
    graph.values[result].name = "result" + std::to_string(graph.outputs.size());
    graph.outputs.push_back({graph.values[result].name, result});
  }
}

// The mask hides some scores, and all of the first row's.
NamedTensors inputs_for(const Graph& graph, int64_t keys) {
  Dice dice(5);
  NamedTensors inputs;
  for (const GraphInput& input : graph.inputs)
    inputs[graph.label(input.value)] = dice.tensor(graph.type(input.value), -1, 1);
  if (const auto mask = inputs.find("mask"); mask != inputs.end()) {
    for (int64_t i = 0, count = mask->second.type().elements(); i < count; ++i) {
      if (i < keys || dice.one_in(4)) mask->second.set_real(i, -INFINITY);
    }
  }
  return inputs;
}

// NaN counts as infinitely far.
double largest_difference(const NamedTensors& a, const NamedTensors& b) {
  double largest = 0;
  for (const auto& [name, tensor] : a) {
    for (int64_t i = 0, count = tensor.type().elements(); i < count; ++i) {
      const double difference = std::abs(tensor.real(i) - b.at(name).real(i));
      largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
    }
  }
  return largest;
}

// The most scores that one trip of the innermost loop makes.
int64_t largest_tile(const Graph& graph) {
  int64_t largest = 0;
  for (const Node& node : graph.nodes) {
    if (const auto* loop = node.as<op::Loop>()) largest = std::max(largest, largest_tile(*loop->body));
    if (name_of(node.op) == "exp") largest = std::max(largest, graph.type(node.result()).elements());
  }
  return largest;
}

std::vector<const Node*> calls_of(const Graph& graph) {
  std::vector<const Node*> calls;
  for (const Node& node : graph.nodes) {
    if (node.kind() == OpKind::Call) calls.push_back(&node);
  }
  return calls;
}

TEST_CASE_METHOD(TestGraph, "attention gives the same results however it is tiled") {
  const Dimensions sizes =
      GENERATE(Dimensions{5, 4, 2, 7, 5}, Dimensions{1, 7, 7, 3, 6}, Dimensions{1, 3, 1, 7, 4},
               Dimensions{1, 1, 1, 5, 5}, Dimensions{2, 2, 1, 3, 0}, Dimensions{0, 2, 2, 3, 3});
  const int variant = GENERATE(0, 1, 2, 3);
  const op::AttentionOptions options{
      .scale = 0.6, .causal = variant % 2 == 1, .dropout = variant >= 2 ? 0.3 : 0, .stream = 4};
  const DType dtype = GENERATE(DType::F64, DType::BF16);
  add_attention(b, sizes, dtype, options, variant == 1 || variant == 2);
  inputs = inputs_for(graph, sizes.keys);
  const NamedTensors expected = interpret(graph, inputs, {.seed = 9});

  for (const int64_t most : {1, 25, 75, 300, 100000}) {
    const Graph expanded = expand_attention(graph, TileLimits{.most_scores = most, .small_batch = most});
    INFO(to_text(expanded));
    verify(expanded, "expand_attention");
    // bf16 has steps of 1/32 at 4, which the largest gradients reach.
    CHECK(largest_difference(expected, interpret(expanded, inputs, {.seed = 9})) <=
          (dtype == DType::F64 ? 1e-13 : 1.0 / 32));
    CHECK(largest_tile(expanded) <= std::max(most, sizes.heads / sizes.groups * sizes.keys));
  }
}

TEST_CASE_METHOD(TestGraph, "to the cut, attention's loop is the attention node") {
  graph.origins = {{.name = "sdpa"}};
  b.set_origin(0, Recompute::Avoid);
  add_attention(b, {3, 6, 2, 1001, 700, 64, 32}, DType::BF16, {.causal = true}, true);
  const Graph expanded = expand_attention(graph, GENERATE(Target::Cpu, Target::Cuda));
  const std::vector<const Node*> loops = calls_of(expanded);
  REQUIRE(loops.size() == 2);
  for (size_t i = 0; i < loops.size(); ++i) {
    const Node &node = graph.nodes[i], &loop = *loops[i];
    CHECK(loop.origin == 0);
    CHECK(loop.recompute == Recompute::Avoid);
    CHECK(matrix_flops(expanded, loop) == matrix_flops(graph, node));
    for (size_t r = 0; r < node.results.size(); ++r) {
      CHECK(expanded.label(loop.results.at(r)) == graph.label(node.results[r]));
      CHECK(expanded.type(loop.results.at(r)).bytes() == graph.type(node.results[r]).bytes());
    }
  }
  for (const Node& node : expanded.nodes) CHECK((node.kind() <= OpKind::View || node.as<op::Loop>()));
}

TEST_CASE_METHOD(TestGraph, "the scores never exist for all heads, and equal layers share a body") {
  const Dimensions s =
      GENERATE(Dimensions{32, 12, 12, 1024, 1024}, Dimensions{4, 32, 8, 2048, 2048},
               Dimensions{2, 2, 2, 8, 8}, Dimensions{1, 2, 2, 8, 8}, Dimensions{1, 4, 1, 8, 8});
  const Target target = GENERATE(Target::Cpu, Target::Cuda);
  for (int layer = 0; layer < 2; ++layer) add_attention(b, s, DType::F32, {}, false);
  const Graph expanded = expand_attention(graph, target);
  CHECK(largest_tile(expanded) <= tile_limits(target).most_scores);
  CHECK(largest_tile(expanded) < s.batch * s.heads * s.rows * s.keys);
  const std::vector<const Node*> loops = calls_of(expanded);
  CHECK(loops.at(0)->as<op::Loop>()->body == loops.at(2)->as<op::Loop>()->body);
}

}  // namespace
}  // namespace cutline::testing
