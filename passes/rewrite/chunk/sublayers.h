// Finds regions in which nothing need be wide: all the work on rows that hangs on one value of a residual
// stream, such as a norm with its projections and their rotation, or a norm with its MLP. Backward's loop
// makes that work again from the value, so only what enters and leaves a sublayer is ever whole.
#pragma once

#include <span>

#include "passes/rewrite/chunk/regions.h"

namespace cutline::chunk {

struct Sublayers {
  // They share no node with each other, nor with a joint loop of the other regions.
  std::vector<Region> found;
  // Of the largest value that one starts from.
  int64_t stream_bytes = 0;
};

// Streams of fewer than `least_bytes` are passed over.
Sublayers find_sublayers(const Graph& graph, std::span<const Region> others, int64_t least_bytes);

}  // namespace cutline::chunk
