// Seeded random graphs of primitive ops, with valid inputs, for property and differential tests.
//
// They cover every primitive but ColumnReduce and Opaque, every scalar function and computable type,
// dimensions of size 0 and 1, long rows and tall columns, strided inputs, NaN and infinities. Judge results
// with Expectation.
#pragma once

#include "compiler/ir/graph.h"
#include "runtime/tensor.h"
#include "tests/support/expectation.h"

namespace cutline::testing {

struct RandomGraphOptions {
  // Adds tangents, and gradients that read them and forward's values. They are not derivatives of anything.
  bool joint = false;
  // In each pass. A step is one op or a short idiom, such as a softmax.
  int steps = 10;
  // Whether forward may overwrite an input.
  bool updates = true;
  bool attention = true;
};

struct RandomCase {
  Graph graph;
  // Logical elements, row-major, whatever the graph's input strides say. Where a stride is 0, they repeat.
  NamedTensors inputs;
};

// The same on every machine for the same arguments.
RandomCase random_graph(uint64_t seed, const RandomGraphOptions& options = {});

}  // namespace cutline::testing
