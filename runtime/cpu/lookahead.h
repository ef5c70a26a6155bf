// Small matrices are read in too many short runs for the processor to foresee. So each strip of a tile asks
// for its share of a later matrix of the batch, which arrives while this one is multiplied.
#pragma once

#include <algorithm>
#include <array>

#include "runtime/matmul_tiles.h"

namespace cutline::tiles {

class Lookahead {
 public:
  Lookahead(const MatmulCall& call, const Window& tile, int64_t strips) {
    constexpr int64_t kMostFloats = 1 << 14, kFloatsAhead = 1 << 9;
    const auto& [rows, columns, depth, dtype, batch] = call.size;
    const int64_t floats = std::max({rows * depth, depth * columns, rows * columns});
    const int64_t matrix = tile.matrix + ceil_div(kFloatsAhead, floats);
    if (floats > kMostFloats || matrix >= batch) return;
    const auto lines_of = [&](const Matrix& whole, int64_t height, int64_t width) {
      if (whole.transposed) std::swap(height, width);
      const float* first = reinterpret_cast<const float*>(whole.data) + matrix * whole.batch_stride;
      return Lines{first, whole.pitch, width, whole.batch_stride ? height : 0, ceil_div(height, strips)};
    };
    matrices_ = {lines_of(call.lhs, rows, depth), lines_of(call.rhs, depth, columns),
                 lines_of(call.result, rows, columns)};
  }

  void advance() {
    constexpr int64_t kLineFloats = 16;
    for (Lines& lines : matrices_) {
      const int64_t count = std::min(lines.share, lines.left);
      for (int64_t row = 0; row < count; ++row, lines.next += lines.pitch) {
        for (int64_t column = 0; column < lines.width; column += kLineFloats)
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

}  // namespace cutline::tiles
