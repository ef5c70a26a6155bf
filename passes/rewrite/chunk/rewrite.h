// Replaces regions with loops over their rows.
#pragma once

#include <span>

#include "passes/rewrite/chunk/regions.h"

namespace cutline::chunk {

struct Chunking {
  const Region* region = nullptr;
  int64_t height = 0;
  // Whether to use the region's joint loop, and not its two.
  bool joint = false;

  bool operator==(const Chunking&) const = default;
};

// Nothing if the loops would have to wait for each other.
std::optional<Graph> chunk_regions(const Graph& graph, std::span<const Chunking> chunkings);

}  // namespace cutline::chunk
