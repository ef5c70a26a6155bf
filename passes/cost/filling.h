// When a launch leaves some of a GPU's processors idle.
#pragma once

#include "passes/cost/cost_model.h"

namespace cutline {

// Work on this many is split until every processor has some.
constexpr int64_t kManyElements = 1000000;

inline bool starves(int64_t elements, int64_t blocks, const Hardware& hardware) {
  return hardware.target == Target::Cuda && elements >= kManyElements && blocks < hardware.fewest_blocks;
}

}  // namespace cutline
