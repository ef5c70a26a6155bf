// A generator has no storage, so to us it is never saved and never recomputed. A framework runs full() or
// arange() as an op like any other, and one that is marked never must not run twice. Where only the graph's
// own values may be saved, such a constant therefore gets storage, which the cut then keeps.
#pragma once

#include "compiler/ir/graph.h"

namespace cutline {

// Whether a generator that the user named, or a named view of one, is marked Never.
bool has_marked_constants(const Graph& graph);

// Puts a copy in the place of each, under its name.
Graph store_marked_constants(const Graph& graph);

}  // namespace cutline
