// The loops of a vector matmul, for any instruction set. An attribute cannot depend on a template's argument,
// so the file that includes this first defines CUTLINE_VECTORS as its `gnu::target`.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <utility>

#include "runtime/cpu/lookahead.h"

namespace cutline::tiles {

template <typename Isa>
class BlockedMatmul {
 public:
  static void multiply(const MatmulCall& call, const Window& tile) {
    thread_local const auto room = std::make_unique_for_overwrite<Packed>();
    float* const packed = room->floats;
    // A transposed strip has a cache line for each step in depth, and they may all fall in a few sets. So it
    // is either copied or kept short.
    const bool is_short = call.lhs.transposed && !Isa::kCopiesStrips;
    const int64_t most_depth = std::min(call.size.depth, is_short ? kMostDepth / 2 : kMostDepth);
    const int64_t most_columns = kPackedFloats / most_depth / kPanelColumns * kPanelColumns;
    const auto floats_at = [&](const Matrix& matrix, int64_t row, int64_t column) {
      return row_of<float>(corner(matrix, DType::F32, {tile.matrix, row, column}), 0);
    };
    Lookahead lookahead(call, tile, ceil_div(tile.rows, kBlockRows));
    for (int64_t done = 0; done < call.size.depth; done += most_depth) {
      for (int64_t column = tile.column, end = column + tile.columns; column < end; column += most_columns) {
        Strip strip{
            .lhs = floats_at(call.lhs, tile.row, done),
            .lhs_pitch = call.lhs.pitch,
            .packed = packed,
            .depth = std::min(most_depth, call.size.depth - done),
            .packed_depth = std::min(most_depth, call.size.depth - done),
            .columns = std::min(most_columns, end - column),
            .sums = floats_at(call.result, tile.row, column),
            .pitch = call.result.pitch,
            .adds = call.accumulate || done > 0,
            .bias = call.bias && done == 0 ? reinterpret_cast<const float*>(call.bias) + column : nullptr};
        pack(corner(call.rhs, DType::F32, {tile.matrix, done, column}), strip.depth, strip.columns, packed);
        (call.lhs.transposed ? multiply_strips<true> : multiply_strips<false>)(strip, tile.rows, room->strips,
                                                                               lookahead);
      }
    }
  }

  // The rest serve a caller that multiplies by one packed operand many times.

  // `packed` starts on a cache line, and has room for whole panels.
  static void pack(const Matrix& rhs, int64_t depth, int64_t columns, float* packed) {
    (rhs.transposed ? pack_columns : pack_rows)(rhs, depth, columns, packed);
  }

  // Some rows of the result, over some of the depth.
  struct Strip {
    const float* lhs;
    int64_t lhs_pitch;
    const float* packed;
    // The part that is used may have less depth and fewer columns than were packed.
    int64_t depth, packed_depth, columns;
    float* sums;
    int64_t pitch;
    bool adds;
    const float* bias;
  };

  template <bool Transposed>
  static void multiply_packed(Strip strip, int64_t rows) {
    for (; rows > 0; rows -= kBlockRows) {
      kStripFunctions<Transposed>[std::min(rows, kBlockRows) - 1](strip);
      strip.lhs += kBlockRows * (Transposed ? 1 : strip.lhs_pitch);
      strip.sums += kBlockRows * strip.pitch;
    }
  }

 private:
  using Vector = typename Isa::Vector;

  static constexpr int64_t kLanes = Isa::kLanes;
  // A block of sums that stays in registers.
  static constexpr int64_t kBlockRows = Isa::kBlockRows, kPanelColumns = Isa::kBlockVectors * kLanes;
  // The right operand is packed this much at a time, which the second cache holds.
  static constexpr int64_t kPackedFloats = Isa::kPackedFloats, kMostDepth = 256;
  // Whole cache lines of a transposed left operand.
  static constexpr int64_t kCopiedRows = 8 * kBlockRows;

  static constexpr int64_t kStepsAhead = 12;

  struct alignas(64) Packed {
    float floats[kPackedFloats];
    float strips[Isa::kCopiesStrips ? kCopiedRows * kMostDepth : 1];
  };

  // The processor does not foresee short runs that lie pages apart.
  [[gnu::always_inline]] static void prefetch(const float* floats, int64_t count) {
    constexpr int64_t kLineFloats = 16;
    for (int64_t at = 0; at < count; at += kLineFloats) __builtin_prefetch(floats + at);
    __builtin_prefetch(floats + count - 1);
  }

  // Packed rows come in panels of kPanelColumns, each with all its rows together. A matrix that is passed by
  // value is not read again after every store.
  [[CUTLINE_VECTORS]] static void pack_rows(const Matrix rhs, int64_t depth, int64_t columns, float* packed) {
    for (int64_t row = 0; row < depth; ++row) {
      const float* const line = row_of<float>(rhs, row);
      float* panel = packed + row * kPanelColumns;
      int64_t column = 0;
      for (; column + kPanelColumns <= columns; column += kPanelColumns, panel += depth * kPanelColumns)
        std::memcpy(panel, line + column, kPanelColumns * sizeof(float));
      for (; column < columns; column += kLanes, panel += kLanes)
        Isa::store(panel, Isa::load(line + column, Isa::first_lanes(columns - column)));
    }
  }

  [[CUTLINE_VECTORS]] static void pack_columns(const Matrix rhs, int64_t depth, int64_t columns,
                                               float* packed) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      float* const panel = packed + column / kPanelColumns * depth * kPanelColumns + column % kPanelColumns;
      for (int64_t row = 0; row < depth; row += kLanes) {
        Vector square[kLanes];
#pragma GCC unroll 16
        for (int64_t i = 0; i < kLanes; ++i) {
          square[i] = Isa::load(row_of<float>(rhs, std::min(column + i, columns - 1)) + row,
                                Isa::first_lanes(depth - row));
        }
        Isa::transpose(square);
#pragma GCC unroll 16
        for (int64_t i = 0; i < kLanes; ++i) {
          if (row + i < depth) Isa::store(panel + (row + i) * kPanelColumns, square[i]);
        }
      }
    }
  }

  // Into the second cache: to the right, or at the start of the next strip.
  [[gnu::always_inline]] static void prefetch_next_block(const Strip& strip, int64_t column) {
    const int64_t next = column + kPanelColumns;
    const float* const sums = strip.sums + (next < strip.columns ? next : kBlockRows * strip.pitch);
#pragma GCC unroll 8
    for (int64_t row = 0; row < kBlockRows; ++row) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kPanelColumns; i += kLanes)
        __builtin_prefetch(sums + row * strip.pitch + i, 0, 2);
    }
  }

  template <bool Transposed, int Rows, int Vectors>
  [[CUTLINE_VECTORS, gnu::always_inline]] static void multiply_block(const Strip& strip, int64_t column,
                                                                     int64_t columns) {
    Vector sums[Rows][Vectors];
    typename Isa::Mask inside[Vectors];
    const auto place = [&](int row, int vector) {
      return strip.sums + row * strip.pitch + column + vector * kLanes;
    };
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector) {
      const int64_t first = column + vector * kLanes;
      inside[vector] = Isa::first_lanes(columns - vector * kLanes);
      const Vector bias = strip.bias ? Isa::load(strip.bias + first, inside[vector]) : Vector{};
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) sums[row][vector] = bias;
    }
    if constexpr (Isa::kPrefetchesSums) prefetch_next_block(strip, column);
    const float* right = strip.packed + column * strip.packed_depth;
    // Every instruction that is no multiply-add counts when another thread shares the core.
#pragma GCC unroll 4
    for (int64_t step = 0; step < strip.depth; ++step, right += kPanelColumns) {
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
        const float left =
            strip.lhs[Transposed ? step * strip.lhs_pitch + row : row * strip.lhs_pitch + step];
#pragma GCC unroll 4
        for (int vector = 0; vector < Vectors; ++vector)
          sums[row][vector] = Isa::multiply_add(left, right + vector * kLanes, sums[row][vector]);
      }
    }
    // The earlier sum joins last. Starting from it would make the whole depth one chain of roundings.
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) {
        if (strip.adds) sums[row][vector] += Isa::load(place(row, vector), inside[vector]);
        Isa::store(place(row, vector), sums[row][vector], inside[vector]);
      }
    }
  }

  // The last columns, with as few vectors as cover them.
  template <bool Transposed, int Rows, int Vectors>
  [[CUTLINE_VECTORS, gnu::always_inline]] static void multiply_rest(const Strip& strip, int64_t column) {
    if (const int64_t rest = strip.columns - column; rest > (Vectors - 1) * kLanes)
      multiply_block<Transposed, Rows, Vectors>(strip, column, rest);
    else if constexpr (Vectors > 1)
      multiply_rest<Transposed, Rows, Vectors - 1>(strip, column);
  }

  template <bool Transposed, int Rows>
  [[CUTLINE_VECTORS]] static void multiply_strip(const Strip strip) {
    int64_t column = 0;
    // With a constant width, whole panels need no masks.
    for (; column + kPanelColumns <= strip.columns; column += kPanelColumns)
      multiply_block<Transposed, Rows, Isa::kBlockVectors>(strip, column, kPanelColumns);
    multiply_rest<Transposed, Rows, Isa::kBlockVectors>(strip, column);
  }

  // By the number of rows, less one.
  template <bool Transposed>
  static constexpr auto kStripFunctions = []<int... Rows>(std::integer_sequence<int, Rows...>) {
    return std::array{multiply_strip<Transposed, Rows + 1>...};
  }(std::make_integer_sequence<int, kBlockRows>());

  // Of a transposed operand, each strip with all its depth together.
  static void copy_strips(const Strip first, int64_t count, float* copies) {
    for (int64_t step = 0; step < first.depth; ++step) {
      if (step + kStepsAhead < first.depth)
        prefetch(first.lhs + (step + kStepsAhead) * first.lhs_pitch, count * kBlockRows);
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(copies + (i * first.depth + step) * kBlockRows,
                    first.lhs + step * first.lhs_pitch + i * kBlockRows, kBlockRows * sizeof(float));
      }
    }
  }

  template <bool Transposed>
  static void multiply_strips(Strip strip, int64_t rows, float* copies, Lookahead& lookahead) {
    const auto multiply_next = [&](const float* lhs, int64_t lhs_pitch) {
      Strip next = strip;
      next.lhs = lhs;
      next.lhs_pitch = lhs_pitch;
      lookahead.advance();
      kStripFunctions<Transposed>[std::min(rows, kBlockRows) - 1](next);
      strip.lhs += kBlockRows * (Transposed ? 1 : strip.lhs_pitch);
      strip.sums += kBlockRows * strip.pitch;
    };
    const bool is_copied = Isa::kCopiesStrips && Transposed && strip.columns > 2 * kPanelColumns;
    while (is_copied && rows >= kBlockRows) {
      const int64_t count = std::min(rows, kCopiedRows) / kBlockRows;
      copy_strips(strip, count, copies);
      for (int64_t i = 0; i < count; ++i, rows -= kBlockRows)
        multiply_next(copies + i * strip.depth * kBlockRows, kBlockRows);
    }
    for (; rows > 0; rows -= kBlockRows) multiply_next(strip.lhs, strip.lhs_pitch);
  }
};

}  // namespace cutline::tiles
