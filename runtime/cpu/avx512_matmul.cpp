#include "cutline/runtime/cpu/avx512_matmul.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "cutline/runtime/error.h"

#ifdef __x86_64__
#include <immintrin.h>

#define CUTLINE_AVX512 gnu::target("avx512f")

namespace cutline::tiles {
namespace {

constexpr int64_t kLanes = 16;
// A block of sums that stays in registers.
constexpr int64_t kBlockRows = 8, kPanelColumns = 2 * kLanes;
// Only the right operand is packed, this much at a time, which the second cache holds with ease.
constexpr int64_t kPackedFloats = 1 << 16;

struct alignas(64) Packed {
  float floats[kPackedFloats];
};

__mmask16 first_lanes(int64_t count) { return (1U << std::clamp<int64_t>(count, 0, kLanes)) - 1; }

// Each round swaps one bit of the vector's number with the same bit of the lane's.
[[CUTLINE_AVX512, gnu::always_inline]] inline void transpose(__m512 (&vectors)[kLanes]) {
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
#pragma GCC unroll 4
  for (int bit = 1; bit < kLanes; bit *= 2) {
    const __mmask16 has_bit = _mm512_test_epi32_mask(lanes, _mm512_set1_epi32(bit));
    const __m512i lower = _mm512_mask_xor_epi32(lanes, has_bit, lanes, _mm512_set1_epi32(kLanes + bit));
    const __m512i upper = _mm512_xor_epi32(lower, _mm512_set1_epi32(bit));
#pragma GCC unroll 16
    for (int at = 0; at < kLanes; ++at) {
      if (at & bit) continue;
      const __m512 a = vectors[at], b = vectors[at + bit];
      vectors[at] = _mm512_permutex2var_ps(a, lower, b);
      vectors[at + bit] = _mm512_permutex2var_ps(a, upper, b);
    }
  }
}

// Packed rows come in panels of kPanelColumns, each with all its rows together.
float* packed_place(float* packed, int64_t depth, int64_t row, int64_t column) {
  return packed + (column / kPanelColumns * depth + row) * kPanelColumns + column % kPanelColumns;
}

[[CUTLINE_AVX512]] void pack_rows(const Matrix& rhs, int64_t depth, int64_t columns, float* packed) {
  for (int64_t row = 0; row < depth; ++row) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      _mm512_store_ps(packed_place(packed, depth, row, column),
                      _mm512_maskz_loadu_ps(first_lanes(columns - column), row_of<float>(rhs, row) + column));
    }
  }
}

[[CUTLINE_AVX512]] void pack_columns(const Matrix& rhs, int64_t depth, int64_t columns, float* packed) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t row = 0; row < depth; row += kLanes) {
      __m512 square[kLanes];
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) {
        square[i] = _mm512_maskz_loadu_ps(first_lanes(depth - row),
                                          row_of<float>(rhs, std::min(column + i, columns - 1)) + row);
      }
      transpose(square);
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) {
        if (row + i < depth) _mm512_store_ps(packed_place(packed, depth, row + i, column), square[i]);
      }
    }
  }
}

// Some rows of the result, over some of the depth.
struct Strip {
  const float* lhs;
  int64_t row_step, depth_step;
  const float* packed;
  int64_t depth, columns;
  float* sums;
  int64_t pitch;
  bool adds;
  const float* bias;
};

template <int Rows, int Vectors>
[[CUTLINE_AVX512, gnu::always_inline]] inline void multiply_block(const Strip& strip, int64_t column) {
  __m512 sums[Rows][Vectors];
  __mmask16 inside[Vectors];
  const auto place = [&](int row, int vector) {
    return strip.sums + row * strip.pitch + column + vector * kLanes;
  };
  for (int vector = 0; vector < Vectors; ++vector) {
    const int64_t first = column + vector * kLanes;
    inside[vector] = first_lanes(strip.columns - first);
    const __m512 bias =
        strip.bias ? _mm512_maskz_loadu_ps(inside[vector], strip.bias + first) : _mm512_setzero_ps();
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row)
      sums[row][vector] =
          strip.adds ? bias + _mm512_maskz_loadu_ps(inside[vector], place(row, vector)) : bias;
  }
  const float* left = strip.lhs;
  const float* right = strip.packed + column * strip.depth;
  for (int64_t left_over = strip.depth; left_over > 0;
       --left_over, left += strip.depth_step, right += kPanelColumns) {
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const __m512 factor = _mm512_set1_ps(left[row * strip.row_step]);
      for (int vector = 0; vector < Vectors; ++vector)
        sums[row][vector] =
            _mm512_fmadd_ps(factor, _mm512_load_ps(right + vector * kLanes), sums[row][vector]);
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) {
    for (int vector = 0; vector < Vectors; ++vector)
      _mm512_mask_storeu_ps(place(row, vector), inside[vector], sums[row][vector]);
  }
}

template <int Rows>
[[CUTLINE_AVX512]] void multiply_strip(const Strip strip) {
  int64_t column = 0;
  for (; column + kLanes < strip.columns; column += kPanelColumns) multiply_block<Rows, 2>(strip, column);
  if (column < strip.columns) multiply_block<Rows, 1>(strip, column);
}

// By the number of rows, less one.
constexpr auto kStripFunctions = []<int... Rows>(std::integer_sequence<int, Rows...>) {
  return std::array{multiply_strip<Rows + 1>...};
}(std::make_integer_sequence<int, kBlockRows>());

// Small matrices are read in too many short runs for the processor to foresee. So each strip asks for its
// share of a later matrix of the batch, which arrives while this one is multiplied.
class Lookahead {
 public:
  Lookahead(const MatmulCall& call, const Window& tile) {
    constexpr int64_t kMostFloats = 1 << 14, kFloatsAhead = 1 << 9;
    const auto& [rows, columns, depth, dtype, batch] = call.size;
    const int64_t floats = std::max({rows * depth, depth * columns, rows * columns});
    const int64_t matrix = tile.matrix + ceil_div(kFloatsAhead, floats);
    if (floats > kMostFloats || matrix >= batch) return;
    const int64_t strips = ceil_div(tile.rows, kBlockRows);
    const auto lines_of = [&](const Matrix& whole, int64_t height, int64_t width) {
      if (whole.transposed) std::swap(height, width);
      const float* first = reinterpret_cast<const float*>(whole.data) + matrix * whole.batch_stride;
      return Lines{first, whole.pitch, width, whole.batch_stride ? height : 0, ceil_div(height, strips)};
    };
    matrices_ = {lines_of(call.lhs, rows, depth), lines_of(call.rhs, depth, columns),
                 lines_of(call.result, rows, columns)};
  }

  void advance() {
    for (Lines& lines : matrices_) {
      const int64_t count = std::min(lines.share, lines.left);
      for (int64_t row = 0; row < count; ++row, lines.next += lines.pitch) {
        for (int64_t column = 0; column < lines.width; column += kLanes)
          __builtin_prefetch(lines.next + column);
      }
      lines.left -= count;
    }
  }

 private:
  struct Lines {
    const float* next;
    int64_t pitch, width, left, share;
  };
  std::array<Lines, 3> matrices_{};
};

}  // namespace

bool has_avx512_matmul() { return __builtin_cpu_supports("avx512f"); }

void multiply_with_avx512(const MatmulCall& call, const Window& tile) {
  thread_local const auto room = std::make_unique_for_overwrite<Packed>();
  float* const packed = room->floats;
  // A transposed strip has a cache line for each step in depth, and they may all fall in a few sets.
  const int64_t most_depth = std::min<int64_t>(call.size.depth, call.lhs.transposed ? 128 : 256);
  const int64_t most_columns = kPackedFloats / most_depth / kPanelColumns * kPanelColumns;
  const auto floats_at = [&](const Matrix& matrix, int64_t row, int64_t column) {
    return row_of<float>(corner(matrix, DType::F32, {tile.matrix, row, column}), 0);
  };
  Lookahead lookahead(call, tile);
  for (int64_t done = 0; done < call.size.depth; done += most_depth) {
    for (int64_t column = tile.column, end = column + tile.columns; column < end; column += most_columns) {
      Strip strip{
          .lhs = floats_at(call.lhs, tile.row, done),
          .row_step = call.lhs.offset_of(0, 1, 0),
          .depth_step = call.lhs.offset_of(0, 0, 1),
          .packed = packed,
          .depth = std::min(most_depth, call.size.depth - done),
          .columns = std::min(most_columns, end - column),
          .sums = floats_at(call.result, tile.row, column),
          .pitch = call.result.pitch,
          .adds = call.accumulate || done > 0,
          .bias = call.bias && done == 0 ? reinterpret_cast<const float*>(call.bias) + column : nullptr};
      (call.rhs.transposed ? pack_columns : pack_rows)(
          corner(call.rhs, DType::F32, {tile.matrix, done, column}), strip.depth, strip.columns, packed);
      for (int64_t rows = tile.rows; rows > 0; rows -= kBlockRows) {
        lookahead.advance();
        kStripFunctions[std::min(rows, kBlockRows) - 1](strip);
        strip.lhs += kBlockRows * strip.row_step;
        strip.sums += kBlockRows * strip.pitch;
      }
    }
  }
}

}  // namespace cutline::tiles

#else

namespace cutline::tiles {

bool has_avx512_matmul() { return false; }
void multiply_with_avx512(const MatmulCall& /*call*/, const Window& /*tile*/) {
  ensure(false, "this processor has no AVX-512");
}

}  // namespace cutline::tiles

#endif
