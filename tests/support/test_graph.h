// Small graphs and tensors written out in a test.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"
#include "compiler/ir/interpreter.h"
#include "compiler/ir/verify.h"

namespace cutline::testing {

using Numbers = std::vector<double>;

inline Tensor tensor_of(const TensorType& type, const Numbers& numbers) {
  Tensor tensor(type);
  for (int64_t i = 0, count = type.elements(); i < count; ++i) tensor.set_real(i, numbers.at(i));
  return tensor;
}

inline Numbers numbers_of(const Tensor& tensor) {
  Numbers numbers(tensor.type().elements());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = tensor.real(i);
  return numbers;
}

// The nodes that name_of() calls `name`.
inline int64_t count_ops(const Graph& graph, std::string_view name) {
  return std::ranges::count_if(graph.nodes, [&](const Node& node) { return name_of(node.op) == name; });
}

struct TestGraph {
  Graph graph;
  Builder b{graph};
  NamedTensors inputs;

  TestGraph() = default;
  TestGraph(const TestGraph&) = delete;
  TestGraph& operator=(const TestGraph&) = delete;

  // Named x0, x1, ...
  ValueId input(const Tensor& contents, Role role = Role::Data) {
    const std::string name = "x" + std::to_string(inputs.size());
    inputs[name] = contents;
    return b.input(name, contents.type(), role);
  }
  ValueId input(const TensorType& type, const Numbers& numbers) { return input(tensor_of(type, numbers)); }

  ValueId named(std::string name, ValueId value) {
    graph.values[value].name = std::move(name);
    return value;
  }

  // Named y0, y1, ...
  void output(ValueId value) { graph.outputs.push_back({"y" + std::to_string(graph.outputs.size()), value}); }

  // Verifies and interprets the graph so far.
  Tensor tensor(ValueId value, const InterpretOptions& options = {}) const {
    Graph copy = graph;
    copy.outputs = {{"value", value}};
    verify(copy, "a test");
    return interpret(copy, inputs, options).at("value");
  }
  Numbers numbers(ValueId value, const InterpretOptions& options = {}) const {
    return numbers_of(tensor(value, options));
  }
};

}  // namespace cutline::testing
