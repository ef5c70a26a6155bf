// Matmuls through OpenBLAS, which is opened at the first call.
#pragma once

#include "runtime/host.h"

namespace cutline {

// Our threads share out the tiles of matmul_tiling.h, and OpenBLAS does each tile on the thread that calls
// it. So there is one thread pool, and the order of each sum is fixed, which OpenBLAS's own threading does
// not promise. 16-bit operands are widened to f32 piece by piece, in the workspace.
void cpu_matmul(const MatmulCall& call, int threads);

}  // namespace cutline
