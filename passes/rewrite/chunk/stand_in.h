// A joint loop runs before the upstream gradient is known, so it uses a power of two in its place.
//
// That is 1, unless a gradient passes through f16. There a mean's 1 / count would flush small gradients to
// zero, which the caller's loss scale is meant to prevent. So each step picks the power that brings the
// largest gradient entering the loop to about 64.
#pragma once

#include "compiler/ir/builder.h"
#include "passes/rewrite/chunk/regions.h"

namespace cutline::chunk {

struct StandIn {
  // The root, and what leads from it to the loop, each with its counterpart.
  std::map<ValueId, ValueId> values;
  // The f16 results that should leave the loop in f32.
  std::set<ValueId> widened;
};

// The builder's graph is a copy of `graph` to which nodes have only been added.
StandIn write_stand_in(const Graph& graph, const Region::Joint& joint, Builder& builder);

// What `unscaled` would have been, in `dtype`, had the loop read `root` itself.
ValueId scale_gradient(ValueId unscaled, DType dtype, ValueId root, const StandIn& stand_in,
                       Builder& builder);

}  // namespace cutline::chunk
