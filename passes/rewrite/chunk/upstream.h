// Follows a value back through the work on its rows, such as a norm or a rotation, to where that began.
#pragma once

#include "passes/rewrite/chunk/core.h"

namespace cutline::chunk {

struct Upstream {
  ValueId source = kNone;
  Rows rows;
  // Those that lead from there to the value.
  std::map<NodeId, Split> nodes;
};

// The earliest value from which nodes of that phase, none of them a call, make `value` with nothing else of
// about its size. It may be the value itself.
Upstream follow_upstream(const Uses& uses, ValueId value, const Rows& rows, Phase phase);

// Whether the user wants the node's results kept, so that no loop may make them again.
inline bool is_kept(const Node& node) {
  return node.recompute == Recompute::Never || node.recompute == Recompute::Avoid;
}

}  // namespace cutline::chunk
