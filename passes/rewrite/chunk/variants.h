// The chunked forms of a graph that are worth planning.
#pragma once

#include "passes/rewrite/chunk/rewrite.h"
#include "passes/rewrite/chunk/sublayers.h"

namespace cutline::chunk {

using Variant = std::vector<Chunking>;

// The same regions in the same forms, from the tallest chunks to the shortest, and so ever slower.
using Variants = std::vector<Variant>;

// The smallest matmul result that is worth chunking in this graph.
int64_t least_chunked_bytes(const Graph& graph);

// For a budget on the peak. The variants point into `regions`.
std::vector<Variants> variants_for_memory(const Graph& graph, const std::vector<Region>& regions);

// For the least peak: every sublayer, and the regions that are no part of one.
Variants variants_of_sublayers(const Graph& graph, const Sublayers& sublayers,
                               const std::vector<Region>& regions);

// For a budget on saved bytes, which only a joint loop meets more cheaply, and at any height.
std::vector<Variants> variants_for_saving(const Graph& graph, const std::vector<Region>& regions);

// Those that could be faster than no chunking. A joint loop may save one read of each wide value, and has to
// read its weights and sums again on every trip.
std::vector<Variants> variants_for_speed(const Graph& graph, const std::vector<Region>& regions);

// No plan of the variant has a smaller peak.
int64_t least_peak(const Graph& graph, const Variant& variant);

Chunked describe(const Graph& graph, const Chunking& chunking);

}  // namespace cutline::chunk
