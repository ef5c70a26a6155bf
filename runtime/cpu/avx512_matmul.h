// An f32 matmul for hosts whose BLAS leaves AVX-512 unused, as PyTorch's does on AMD's processors.
#pragma once

#include "cutline/runtime/matmul_tiles.h"

namespace cutline::tiles {

bool has_avx512_matmul();

// Makes one window of the result on the calling thread. Each element is summed in order of depth, so no bit
// depends on how the result is split into windows.
void multiply_with_avx512(const MatmulCall& call, const Window& tile);

}  // namespace cutline::tiles
