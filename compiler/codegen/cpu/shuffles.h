// Moving elements between a CPU's lanes, which is many times as fast as gathering them from memory.
#pragma once

#include <span>

#include "compiler/codegen/code.h"

namespace cutline::codegen {

// Lane i is the element at `offsets[i]` from `first`. Nothing outside the least and the greatest is read.
Val load_at_offsets(Val first, mlir::Type element, std::span<const int64_t> offsets);

// Of a square, whose side is a power of two.
Vals transposed(Vals vectors);

Val some_lanes(Val vector, int first, int count);

}  // namespace cutline::codegen
