// Undoes the parting of a batch where the user's program puts the parts together again.
#pragma once

#include "compiler/ir/graph.h"

namespace cutline::contractions {

// A concatenation of evenly spaced slices of one tensor becomes a view. A sum of zero-padded parts that tile
// a dimension, as the gradient of indexing or splitting is, counts as their concatenation, though it keeps
// the sign of a zero.
Graph join_slices(const Graph& graph);

}  // namespace cutline::contractions
