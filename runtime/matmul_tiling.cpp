#include "cutline/runtime/matmul_tiling.h"

#include <algorithm>

namespace cutline {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kMostWorkspaceBytes = 32 * kMiB;

// Splits `size` into equal pieces of at most `most`, in whole vectors.
int64_t even_piece(int64_t size, int64_t most) {
  return std::min(size, round_up(ceil_div(size, ceil_div(size, most)), 16));
}

// In floating point, since the product of three sizes can overflow.
double multiply_adds(int64_t rows, int64_t columns, int64_t depth) {
  return static_cast<double>(rows) * static_cast<double>(columns) * static_cast<double>(depth);
}

// Every tile packs its own operands, so small ones cost more in all. They are worth it only while there are
// too few to keep the threads busy.
bool worth_splitting(const MatmulTiling& tiling, int64_t depth) {
  const int64_t tiles = tiling.row_tiles * tiling.column_tiles;
  const int64_t edge = std::max(tiling.rows, tiling.columns);
  if (multiply_adds(tiling.rows, tiling.columns, depth) < 0x1p22) return false;
  return (tiles < 32 && edge > 512) || (tiles < 8 && edge > 256) || (tiles < 2 && edge > 32);
}

int64_t cpu_workspace_bytes(const MatmulSize& size) {
  if (!is_half(size.operands)) return 0;
  const MatmulTiling tiling = tile_matmul(size);
  // Room for as many threads as the operands' own size justifies, and for at least four.
  const int64_t operand_bytes = 2 * size.batch * size.depth * (size.rows + size.columns);
  const int64_t threads =
      std::max<int64_t>(4, std::min(operand_bytes, kMostWorkspaceBytes) / tiling.scratch_bytes);
  return std::min(threads, size.batch * tiling.row_tiles * tiling.column_tiles) * tiling.scratch_bytes;
}

// cuBLASLt uses its workspace for the partial sums of a split depth. NVIDIA advises 32 MiB from Hopper on;
// a small result cannot use that much, and a tiny product is never split.
int64_t cuda_workspace_bytes(const MatmulSize& size) {
  if (multiply_adds(size.batch * size.rows, size.columns, size.depth) < 0x1p24) return 0;
  constexpr int64_t kSplits = 8;
  const int64_t results = std::min(size.batch * size.rows * size.columns, kMostWorkspaceBytes);
  return std::min(round_up(kSplits * results * size_of(DType::F32), kMiB), kMostWorkspaceBytes);
}

}  // namespace

MatmulTiling tile_matmul(const MatmulSize& size) {
  const bool widened = is_half(size.operands);
  MatmulTiling tiling;
  const auto resize = [&](int64_t rows, int64_t columns) {
    tiling.rows = even_piece(size.rows, rows);
    tiling.columns = even_piece(size.columns, columns);
    tiling.row_tiles = ceil_div(size.rows, tiling.rows);
    tiling.column_tiles = ceil_div(size.columns, tiling.columns);
  };
  // With little depth, a tile of the result should stay in the cache from its clearing to its last sum.
  int64_t rows = widened || size.depth <= 1024 ? 512 : 2048;
  int64_t columns = rows;
  for (resize(rows, columns); worth_splitting(tiling, size.depth); resize(rows, columns)) {
    (tiling.rows >= tiling.columns ? rows : columns) /= 2;
  }
  constexpr int64_t kGrainMultiplyAdds = 1 << 18;
  tiling.grain = ceil_div(kGrainMultiplyAdds, tiling.rows * tiling.columns *
                                                  std::clamp<int64_t>(size.depth, 1, kGrainMultiplyAdds));
  tiling.depth = widened ? even_piece(size.depth, 256) : size.depth;
  if (widened) {
    const int64_t floats = (tiling.rows + tiling.columns) * tiling.depth + tiling.rows * tiling.columns;
    tiling.scratch_bytes = round_up(floats * size_of(DType::F32), 64);
  }
  return tiling;
}

int64_t matmul_workspace_bytes(Target target, const MatmulSize& size) {
  if (size.batch == 0 || size.rows == 0 || size.columns == 0 || size.depth == 0) return 0;
  return target == Target::Cpu ? cpu_workspace_bytes(size) : cuda_workspace_bytes(size);
}

}  // namespace cutline
