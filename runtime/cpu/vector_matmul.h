// f32 matmuls for hosts on which PyTorch's BLAS leaves part of the processor idle.
#pragma once

#include "runtime/matmul_tiles.h"

namespace cutline::tiles {

// Makes one window of the result on the calling thread. Each element is summed in fixed blocks of the depth,
// so no bit depends on how the result is split into windows.
using VectorMatmul = void (*)(const MatmulCall& call, const Window& tile);

// Null where the processor lacks the instructions.
VectorMatmul avx2_matmul();
VectorMatmul avx512_matmul();
// With fewer loads for each multiply-add, which is a tenth faster on Intel's processors.
VectorMatmul wide_avx512_matmul();

}  // namespace cutline::tiles
