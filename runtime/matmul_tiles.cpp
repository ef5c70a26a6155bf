#include "runtime/matmul_tiles.h"

#include <algorithm>
#include <vector>

#include "runtime/half_arrays.h"

namespace cutline::tiles {
namespace {

constexpr int64_t kLongestChain = 2048;

// The copy is packed, and transposed if the original is.
Matrix widened(const Matrix& matrix, DType dtype, const Window& window, float* scratch) {
  const Matrix from = corner(matrix, dtype, window);
  const int64_t lines = from.transposed ? window.columns : window.rows;
  const int64_t length = from.transposed ? window.rows : window.columns;
  for (int64_t line = 0; line < lines; ++line) {
    widen(dtype, row_of<uint16_t>(from, line), scratch + line * length, length);
  }
  return {{.transposed = from.transposed, .pitch = length}, reinterpret_cast<std::byte*>(scratch)};
}

}  // namespace

Window tile_at(const MatmulSize& size, const MatmulTiling& tiling, int64_t index) {
  const int64_t column = index % tiling.column_tiles * tiling.columns;
  const int64_t row = index / tiling.column_tiles % tiling.row_tiles * tiling.rows;
  return {index / (tiling.row_tiles * tiling.column_tiles), row, column,
          std::min(tiling.rows, size.rows - row), std::min(tiling.columns, size.columns - column)};
}

Matrix corner(Matrix matrix, DType dtype, const Window& window) {
  matrix.data += matrix.offset_of(window.matrix, window.row, window.column) * size_of(dtype);
  return matrix;
}

bool is_summed_in_runs(const MatmulSize& size) {
  return size.operands == DType::F32 && size.depth > kLongestChain && size.rows * size.columns <= 1 << 16;
}

void multiply_in_runs(const MatmulCall& call, const Window& tile, const FloatProduct& multiply) {
  constexpr int64_t kMostRuns = 64;
  // A library blocks the depth of a larger result by itself.
  const int64_t shortest = call.size.rows * call.size.columns <= 256 ? 256 : 1024;
  const int64_t run = round_up(ceil_div(call.size.depth, kMostRuns), shortest);
  const Matrix result = corner(call.result, DType::F32, tile);
  std::vector<double> totals(tile.rows * tile.columns);
  const auto each = [&](auto visit) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      float* const line = row_of<float>(result, row);
      for (int64_t i = 0; i < tile.columns; ++i) visit(totals[row * tile.columns + i], line[i]);
    }
  };
  const auto collect = [&] { each([](double& total, float part) { total += part; }); };
  if (call.bias)
    spread_bias(reinterpret_cast<const float*>(call.bias) + tile.column, tile, call.accumulate, result);
  if (call.bias || call.accumulate) collect();
  for (int64_t done = 0; done < call.size.depth; done += run) {
    multiply(tile, std::min(run, call.size.depth - done),
             corner(call.lhs, DType::F32, {tile.matrix, tile.row, done}),
             corner(call.rhs, DType::F32, {tile.matrix, done, tile.column}), /*add=*/false, result);
    collect();
  }
  each([](double total, float& sum) { sum = static_cast<float>(total); });
}

void multiply_half_tile(const MatmulCall& call, const Window& tile, const MatmulTiling& tiling,
                        float* scratch, const FloatProduct& multiply) {
  float* const lhs_scratch = scratch + tiling.rows * tiling.columns;
  float* const rhs_scratch = lhs_scratch + tiling.rows * tiling.depth;
  const DType half = call.size.operands;
  const bool narrows = call.result_type == half;
  const Matrix result = corner(call.result, call.result_type, tile);

  // The sums stay in f32 over the whole depth, and are rounded once.
  Matrix sums = result;
  if (narrows) {
    sums = call.accumulate ? widened(call.result, half, tile, scratch)
                           : Matrix{{.pitch = tile.columns}, reinterpret_cast<std::byte*>(scratch)};
  }
  if (call.bias && narrows) {
    widen(half, reinterpret_cast<const uint16_t*>(call.bias) + tile.column, rhs_scratch, tile.columns);
    spread_bias(rhs_scratch, tile, call.accumulate, sums);
  } else if (call.bias) {
    spread_bias(reinterpret_cast<const float*>(call.bias) + tile.column, tile, call.accumulate, sums);
  }

  for (int64_t done = 0; done < call.size.depth; done += tiling.depth) {
    const int64_t depth = std::min(tiling.depth, call.size.depth - done);
    multiply(tile, depth,
             widened(call.lhs, half, {tile.matrix, tile.row, done, tile.rows, depth}, lhs_scratch),
             widened(call.rhs, half, {tile.matrix, done, tile.column, depth, tile.columns}, rhs_scratch),
             done > 0 || call.accumulate || call.bias, sums);
  }
  for (int64_t row = 0; narrows && row < tile.rows; ++row) {
    narrow(half, row_of<float>(sums, row), row_of<uint16_t>(result, row), tile.columns);
  }
}

}  // namespace cutline::tiles
