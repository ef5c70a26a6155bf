// Graphs whose inputs are small whole numbers, so that any order of summation gives the same result.
#pragma once

#include "compiler/ir/text.h"
#include "passes/rewrite/autodiff/autodiff.h"
#include "passes/rewrite/contractions/contractions.h"
#include "passes/rewrite/simplify/simplify.h"
#include "tests/support/catch.h"
#include "tests/support/dice.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {

struct ContractionCase : TestGraph {
  explicit ContractionCase(uint64_t seed = 0) : dice(seed) {}

  Tensor whole_numbers(const TensorType& type) {
    Tensor tensor(type);
    for (int64_t i = 0; i < type.elements(); ++i)
      tensor.set_real(i, static_cast<double>(dice.between(-2, 2)));
    return tensor;
  }

  ValueId leaf(Shape shape, DType dtype = DType::F32) {
    return input(whole_numbers({dtype, std::move(shape)}));
  }

  void add_backward() {
    for (const GraphInput& input : graph.inputs) graph.differentiate.push_back(input.value);
    graph = differentiate(graph);
    for (const GraphInput& input : graph.inputs) {
      if (input.role == Role::Tangent)
        inputs[graph.label(input.value)] = whole_numbers(graph.type(input.value));
    }
  }

  // For shapes that are too large to interpret.
  Graph unchecked() const {
    ContractionNotes notes;
    Graph result = choose_contraction_forms(simplify(graph), device, notes);
    result = batch_contractions(result, device, notes).value_or(result);
    verify(result, "contractions");
    return result;
  }

  Graph planned() const {
    Graph result = unchecked();
    INFO(to_text(graph) << to_text(result));
    const NamedTensors results = interpret(result, inputs);
    for (const auto& [name, expected] : interpret(graph, inputs)) {
      INFO(name);
      REQUIRE(numbers_of(results.at(name)) == numbers_of(expected));
    }
    return result;
  }

  Dice dice;
  Device device = load_device("cpu");
};

// The shapes of the matmuls' results.
inline std::vector<Shape> matmul_shapes(const Graph& graph) {
  std::vector<Shape> shapes;
  for (const Node& node : graph.nodes) {
    if (node.is_matmul()) shapes.push_back(graph.type(node.result()).shape);
  }
  return shapes;
}

}  // namespace cutline::testing
