// Autodiff on every differentiable ATen op, as lowered.
#include <algorithm>
#include <cmath>

#include "compiler/aten/lower.h"
#include "compiler/ir/interpreter.h"
#include "passes/rewrite/attention/attention.h"
#include "passes/rewrite/autodiff/autodiff.h"
#include "passes/rewrite/for_cut/for_cut.h"
#include "passes/rewrite/simplify/simplify.h"
#include "tests/support/catch.h"
#include "tests/support/dice.h"
#include "tests/support/gradient_check.h"
#include "tests/support/op_cases.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

// The cases sit on ties, kinks, NaN and infinities on purpose. This moves the inputs to where a derivative
// exists.
NamedTensors nudged(const Graph& graph, NamedTensors inputs) {
  Dice dice(11);
  for (const ValueId input : graph.differentiate) {
    Tensor& tensor = inputs.at(graph.label(input));
    Tensor moved({DType::F64, tensor.type().shape});
    for (int64_t i = 0, count = moved.type().elements(); i < count; ++i) {
      const double x = std::isfinite(tensor.real(i)) ? tensor.real(i) : 0.5;
      moved.set_real(i, x + (x < 0.5 ? 1 : -1) * dice.uniform(0.002, 0.02));
    }
    tensor = moved;
  }
  return inputs;
}

// Differences see the true derivative by every float input. So this lifts the detaches by which lowerings
// depart from it (an embedding's padding row), and drops attention's log-sum-exp, which has no gradient.
Graph with_true_derivative(Graph graph) {
  for (Node& node : graph.nodes) {
    if (node.as<op::Alias>()) node.op = op::Alias{};
    if (node.as<op::Attention>()) graph.outputs.resize(1);
  }
  graph.differentiate.clear();
  for (const GraphInput& input : graph.inputs) {
    if (is_float(graph.type(input.value).dtype)) graph.differentiate.push_back(input.value);
  }
  return graph;
}

bool gives_nan(const Graph& graph, const NamedTensors& inputs) {
  return std::ranges::any_of(interpret(graph, inputs, {.float64 = true}), [](const auto& result) {
    return std::ranges::any_of(numbers_of(result.second), [](double x) { return std::isnan(x); });
  });
}

TEST_CASE("every ATen op's gradient matches finite differences") {
  int outside_domain = 0;
  for (const OpCase& one : op_cases()) {
    const Graph graph = with_true_derivative(lower(one.trace));
    if (graph.differentiate.empty() || count_ops(graph, "attention_backward") > 0) continue;
    INFO(one.name);
    const NamedTensors inputs = nudged(graph, one.inputs);
    if (gives_nan(graph, inputs)) {
      ++outside_domain;
    } else {
      CHECK_THAT(gradient_error(graph, inputs), Catch::Matchers::Equals(""));
    }
  }
  // The cases that are there to give NaN, such as the logarithm of a negative number.
  CHECK(outside_domain * 50 < std::ssize(op_cases()));
}

TEST_CASE("every ATen op keeps PyTorch's gradients through the graph passes") {
  for (const OpCase& one : op_cases()) {
    if (one.trace.differentiate.empty()) continue;
    INFO(one.name);
    const Graph graph =
        expand_attention(rewrite_for_cut(simplify(differentiate(lower(one.trace)))), Target::Cpu);
    CHECK_THAT(first_difference(interpret(graph, one.inputs), one.expected, one.tolerance),
               Catch::Matchers::Equals(""));
  }
}

}  // namespace
}  // namespace cutline::testing
