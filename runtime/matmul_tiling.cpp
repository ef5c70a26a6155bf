#include "runtime/matmul_tiling.h"

#include <algorithm>

namespace cutline {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kMostWorkspaceBytes = 32 * kMiB;

// Splits `size` into equal pieces of at most `most`, in whole vectors.
int64_t even_piece(int64_t size, int64_t most) {
  return std::min(size, round_up(ceil_div(size, ceil_div(size, most)), 16));
}

void resize(MatmulTiling& tiling, const MatmulSize& size, int64_t most_rows, int64_t most_columns) {
  tiling.rows = even_piece(size.rows, most_rows);
  tiling.columns = even_piece(size.columns, most_columns);
  tiling.row_tiles = ceil_div(size.rows, tiling.rows);
  tiling.column_tiles = ceil_div(size.columns, tiling.columns);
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
  // With little depth, a tile of the result should stay in the cache from its clearing to its last sum.
  int64_t rows = widened || size.depth <= 1024 ? 512 : 2048;
  int64_t columns = rows;
  resize(tiling, size, rows, columns);
  while (worth_splitting(tiling, size.depth)) {
    (tiling.rows >= tiling.columns ? rows : columns) /= 2;
    resize(tiling, size, rows, columns);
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

MatmulTiling evened_out(const MatmulTiling& tiling, const MatmulSize& size, int64_t threads) {
  const auto rounds = [&](const MatmulTiling& one) {
    return ceil_div(size.batch * one.row_tiles * one.column_tiles, threads);
  };
  if (tiling.grain > 1 || rounds(tiling) > 4) return tiling;
  // In multiply-adds for each step in depth.
  const auto time = [&](const MatmulTiling& one) {
    constexpr int64_t kPacking = 12;
    return rounds(one) * (one.rows * one.columns + kPacking * (one.rows + one.columns));
  };
  MatmulTiling best = tiling;
  const auto consider = [&](int64_t row_tiles, int64_t column_tiles) {
    MatmulTiling other = tiling;
    resize(other, size, ceil_div(size.rows, row_tiles), ceil_div(size.columns, column_tiles));
    if (time(other) < time(best)) best = other;
  };
  for (int64_t more = 1; more <= tiling.row_tiles; ++more)
    consider(tiling.row_tiles + more, tiling.column_tiles);
  for (int64_t more = 1; more <= tiling.column_tiles; ++more)
    consider(tiling.row_tiles, tiling.column_tiles + more);
  return best;
}

int64_t matmul_workspace_bytes(Target target, const MatmulSize& size) {
  if (size.batch == 0 || size.rows == 0 || size.columns == 0 || size.depth == 0) return 0;
  return target == Target::Cpu ? cpu_workspace_bytes(size) : cuda_workspace_bytes(size);
}

}  // namespace cutline
