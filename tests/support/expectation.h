// What a correct implementation may give for a graph: the interpreter's results, each element with a bound.
//
// No fixed tolerance suits a random graph, where one ulp in an exp can pass through a cancellation, a floor
// or a comparison. So errors are carried through the graph by ball arithmetic. They start only where op.h
// leaves room: in approximated functions, the order of a sum, and the sign of a zero that a sum or a maximum
// gives. Every other element must match bit for bit, and one that could be anything is not checked.
#pragma once

#include <map>
#include <string>

#include "compiler/ir/graph.h"
#include "runtime/tensor.h"

namespace cutline::testing {

struct Ball {
  Tensor centre;
  // f64. Zero means the very bits (any NaN for a NaN), and infinity means anything.
  Tensor radius;
};

class Expectation {
 public:
  // Attention is bounded as expand_attention computes it, which has tests of its own.
  Expectation(const Graph& graph, const NamedTensors& inputs, uint64_t seed = 0);

  // The first result that is missing, mistyped or out of bounds, in words; empty if there is none.
  std::string mismatch(const NamedTensors& results) const;

  // The share of the results' elements that are checked at all; 1 if there are none.
  double checked_share() const;

 private:
  std::map<std::string, Ball> results_;
};

// The same for results that must agree bit for bit (any NaN for a NaN).
std::string difference(const NamedTensors& expected, const NamedTensors& results);

}  // namespace cutline::testing
