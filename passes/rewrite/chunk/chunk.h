// Proposes forms in which a wide matmul result, and all that reads it, run a few rows at a time.
// docs/chunking.md describes the method.
#pragma once

#include "passes/rewrite/form.h"

namespace cutline {

enum class ChunkGoal : uint8_t { Speed, SavedBytes, Peak };

// Adds families. They do not depend on the size of a budget, so a larger one has every choice of a smaller.
void propose_chunking(Proposal& proposal, ChunkGoal goal);

}  // namespace cutline
