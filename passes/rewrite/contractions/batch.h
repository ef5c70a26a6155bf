// Replaces each pack by one node with a leading dimension for its members.
#pragma once

#include "passes/rewrite/contractions/notes.h"
#include "passes/rewrite/contractions/packs.h"

namespace cutline::contractions {

// The members' results become slices, under their old names. Each pack gets an origin of its own, after the
// old ones.
Graph batch_packs(const Graph& graph, const std::vector<Pack>& packs, ContractionNotes& notes);

}  // namespace cutline::contractions
