// The lower convex hull of cost against saved bytes. Each vertex is the minimum cut at some price per byte,
// and the next price to try is the slope between two known vertices (Eisner and Severance).
#pragma once

#include "passes/cut/network.h"

namespace cutline {

struct Hull {
  struct Vertex {
    Cut cut;
    double cost = 0;
    int64_t bytes = 0;
    // A price at which no cut is better.
    double price = 0;
  };
  // From the cheapest cut to the one that saves least.
  std::vector<Vertex> vertices;

  // No cut that saves at most `bytes` costs less than this: the Lagrangian bound.
  double lower_bound(int64_t bytes) const;

  // Every cut found to be the best at its price, as a vertex without the cut.
  std::vector<Vertex> supports;
};

// With few `solves`, the sharpest corners are found and the flat ones are not.
Hull find_hull(const CutProblem& problem, const CutNetwork& network, const CutCosts& costs, int solves);

}  // namespace cutline
