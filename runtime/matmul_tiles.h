// The work on one tile of a CPU matmul, for any host's BLAS.
#pragma once

#include "runtime/host.h"
#include "runtime/matmul_tiling.h"

namespace cutline::tiles {

using Matrix = MatmulCall::Matrix;

// A rectangle of one matrix of a batch.
struct Window {
  int64_t matrix, row, column, rows, columns;
};

Window tile_at(const MatmulSize& size, const MatmulTiling& tiling, int64_t index);

Matrix corner(Matrix matrix, DType dtype, const Window& window);

template <typename T>
T* row_of(const Matrix& matrix, int64_t row) {
  return reinterpret_cast<T*>(matrix.data) + row * matrix.pitch;
}

// Sets each row to the bias, or adds the bias to it.
template <typename T>
void spread_bias(const T* bias, const Window& tile, bool add, const Matrix& sums) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    T* line = row_of<T>(sums, row);
    for (int64_t i = 0; i < tile.columns; ++i) line[i] = add ? line[i] + bias[i] : bias[i];
  }
}

// sums = lhs x rhs (+ sums), in f32, with the tile's rows and columns.
using FloatProduct = std::function<void(const Window& tile, int64_t depth, const Matrix& lhs,
                                        const Matrix& rhs, bool add, const Matrix& sums)>;

// A small f32 result over a long depth. It may stand for a product and a sum, which ATen sums in a cascade.
bool is_summed_in_runs(const MatmulSize& size);

// Multiplies the depth in runs, and adds the runs' results in f64.
void multiply_in_runs(const MatmulCall& call, const Window& tile, const FloatProduct& multiply);

// Widens 16-bit operands piece by piece, into `tiling.scratch_bytes` of scratch.
void multiply_half_tile(const MatmulCall& call, const Window& tile, const MatmulTiling& tiling,
                        float* scratch, const FloatProduct& multiply);

}  // namespace cutline::tiles
