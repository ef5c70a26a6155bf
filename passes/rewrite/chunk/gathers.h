// Two rewrites that let gathers join a loop. Neither changes a bit of any result.
//
// - An index that only counts rows, as in x[arange(n), y], becomes a dimension that the gather or the scatter
//   follows, which shows that each row reads itself.
// - A gather of a few elements moves above the pointwise work on its source: gather(x - m) = gather(x) - m.
//   It can then run before the kernel that makes m, which is free to overwrite x.
#pragma once

#include "compiler/ir/graph.h"

namespace cutline::chunk {

// Nothing if no gather or scatter of at least `least_bytes` changes.
std::optional<Graph> simplify_gathers(const Graph& graph, int64_t least_bytes);

}  // namespace cutline::chunk
