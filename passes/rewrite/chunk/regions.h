// Finds the regions of a graph that can run in chunks of rows: a matmul with a wide result, everything that
// reads that result or what is as wide, in both passes, and the row-wise work in between.
#pragma once

#include "passes/rewrite/chunk/notes.h"
#include "passes/rewrite/chunk/row_loop.h"
#include "passes/rewrite/chunk/scalar_gradient.h"

namespace cutline::chunk {

struct Region {
  // The result of the matmul that the region grew from.
  ValueId seed = kNone;
  int64_t rows = 0;
  // Whether each row is a whole matrix of a batch.
  bool batched = false;
  // Whether no matmul or other call of forward's comes after it.
  bool ends_forward = false;

  // The second is empty if backward has no part in the region. It computes the wide values again.
  RowLoop forward, backward;
  int64_t repeated_flops = 0;
  // The nodes that it computes again although they are marked Avoid.
  int64_t broken_marks = 0;

  // The other way, where there is one: a single loop in forward, whose gradients backward scales.
  struct Joint {
    RowLoop loop;
    ScalarGradient gradient;
  };
  std::optional<Joint> joint;
};

struct Regions {
  // Largest first.
  std::vector<Region> found;
  // The largest matmul results that an output or a mark keeps whole.
  std::vector<KeptWhole> kept;
};

// `graph` is not yet legalised. Matmul results of fewer than `least_bytes` are passed over.
Regions find_regions(const Graph& graph, int64_t least_bytes);

}  // namespace cutline::chunk
