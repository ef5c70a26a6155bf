// The f32 functions that training steps spend their time in, as straight-line code that works on any number
// of lanes. MLIR's own approximations err by over 4 ulp, and by far more on subnormals and large angles;
// these stay within 2 ulp everywhere. The polynomials are Chebyshev fits on the intervals named beside them.
#pragma once

#include "compiler/codegen/machine.h"

namespace cutline::codegen {

// Absent if `fn` is not one of them.
Val vector_function(Fn fn, Val x);

}  // namespace cutline::codegen
