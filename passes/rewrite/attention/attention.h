// Turns attention into a loop of matmuls and row kernels over tiles of the score matrix, so that the scores
// never exist for all heads at once.
//
// The loop stands for the attention node in every way that the cut can see: it has the same origin, mark and
// matrix FLOPs, and its results have the same names and sizes. So this runs before the cut, even with
// rewrites off.
#pragma once

#include "compiler/ir/graph.h"

namespace cutline {

// Counted in scores.
struct TileLimits {
  // The most in one tile, unless that would leave it fewer than `fewest_rows` queries.
  int64_t most_scores = 0;
  int64_t fewest_rows = 1;
  // Batches with fewer than this share a tile, at the price of copying q, k and v to line their heads up.
  int64_t small_batch = 0;
};

TileLimits tile_limits(Target target);

Graph expand_attention(const Graph& graph, const TileLimits& limits);
Graph expand_attention(const Graph& graph, Target target);

}  // namespace cutline
