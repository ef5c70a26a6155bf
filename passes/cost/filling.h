// When a launch leaves some of a GPU's processors idle.
#pragma once

#include "passes/cost/cost_model.h"

namespace cutline {

// Work on this many is split until every processor has some.
constexpr int64_t kManyElements = 1000000;

// The hardware's count is rounded, so the card may have a few more processors than it says.
inline bool starves(int64_t blocks, const Hardware& hardware) { return blocks < hardware.processors * 9 / 8; }

}  // namespace cutline
