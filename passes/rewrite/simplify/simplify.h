// Removes what tracing and lowering leave behind, so that the cut and fusion see each value once: dead code,
// repeated work, constant expressions, chains of views, and views, casts and copies that change nothing.
//
// No result changes by a bit (a NaN stays a NaN, of any payload). So x + 0 stays for floats, since it turns
// -0 into 0; a cast to bf16 and back stays; and exp(2) is left to the kernel,
// whose last bit may differ from ours.
//
// Work that only backward does is never merged into forward's. The cut does the former for nothing but
// charges for repeating the latter, so it would save what the user chose to rebuild. Run this before the cut,
// never after.
#pragma once

#include "compiler/ir/graph.h"

namespace cutline {

// Nodes marked never, avoid or always stay as they are, and so do opaque ones. Of merged values, the earliest
// name survives.
Graph simplify(const Graph& graph);

}  // namespace cutline
