// How the CPU splits a matmul into independent tiles of the result, each of them one thread's work.
#pragma once

#include "runtime/program.h"

namespace cutline {

// It depends on the sizes alone, so results have the same bits on any number of threads.
struct MatmulTiling {
  // Of a tile; the last in each direction may be smaller. 16-bit operands are widened `depth` at a time.
  int64_t rows = 0, columns = 0, depth = 0;
  // The tiles of one matrix.
  int64_t row_tiles = 0, column_tiles = 0;
  // Tiny tiles go to a thread this many at a time.
  int64_t grain = 1;
  // The workspace that one thread needs: a piece of each operand and a tile of sums, in f32.
  int64_t scratch_bytes = 0;
};

MatmulTiling tile_matmul(const MatmulSize& size);

// Smaller tiles, where a few large ones would leave threads idle in the last round. Only for a kernel whose
// bits do not depend on its tiles.
MatmulTiling evened_out(const MatmulTiling& tiling, const MatmulSize& size, int64_t threads);

}  // namespace cutline
