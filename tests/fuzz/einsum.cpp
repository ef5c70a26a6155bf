#include "compiler/aten/einsum.h"

#include <algorithm>

#include "compiler/ir/verify.h"
#include "fuzzer.h"

// The equation, and then a line for each operand, with a digit for each of its sizes: "ij,j->i\n23\n3".
void cutline::try_input(std::string_view bytes) {
  const std::string_view equation = bytes.substr(0, bytes.find('\n'));
  std::vector<Shape> shapes;
  for (const unsigned char byte : bytes.substr(equation.size())) {
    if (byte == '\n') {
      shapes.emplace_back();
    } else if (shapes.back().size() < 8) {
      shapes.back().push_back(byte % 16);
    }
  }
  const aten::Contraction contraction = aten::parse_einsum(equation, shapes);
  Graph graph;
  Builder builder(graph);
  std::vector<ValueId> operands;
  operands.reserve(shapes.size());
  for (const Shape& shape : shapes)
    operands.push_back(builder.input("x" + std::to_string(operands.size()), {DType::F32, shape}));
  aten::contract(builder, contraction, operands);
  verify(graph, "einsum");
}
