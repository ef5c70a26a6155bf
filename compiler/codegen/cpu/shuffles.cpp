#include "compiler/codegen/cpu/shuffles.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace cutline::codegen {

Val load_at_offsets(Val first, mlir::Type element, std::span<const int64_t> offsets) {
  Code& code = *first.code;
  const auto lanes = std::ssize(offsets);
  const auto [least, greatest] = std::ranges::minmax(offsets);
  const auto length = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(greatest - least + 1, lanes)));
  Val result;
  for (int64_t next = least; next <= greatest;) {
    const int64_t start = std::min(next, greatest + 1 - length);
    const Val piece = code.load(code.element_pointer(first, element, code.integer(code.getI64Type(), start)),
                                mlir::VectorType::get({length}, element));
    llvm::SmallVector<int64_t> from_piece(lanes), from_both(lanes);
    next = greatest + 1;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      const bool inside = offsets[lane] >= start && offsets[lane] < start + length;
      from_piece[lane] = inside ? offsets[lane] - start : 0;
      from_both[lane] = inside ? lanes + lane : lane;
      if (offsets[lane] >= start + length) next = std::min(next, offsets[lane]);
    }
    const Val placed = code.shuffle(piece, piece, from_piece);
    result = result ? code.shuffle(result, placed, from_both) : placed;
  }
  return result;
}

// Each round swaps one bit of the vector's number with the same bit of the lane's.
Vals transposed(Vals vectors) {
  const auto side = std::ssize(vectors);
  for (int64_t bit = 1; bit < side; bit *= 2) {
    llvm::SmallVector<int64_t> lower(side), upper(side);
    for (int64_t lane = 0; lane < side; ++lane) {
      lower[lane] = lane & bit ? side + lane - bit : lane;
      upper[lane] = lane & bit ? side + lane : lane + bit;
    }
    for (int64_t at = 0; at < side; ++at) {
      if (at & bit) continue;
      const Val a = vectors[at], b = vectors[at + bit];
      vectors[at] = a.code->shuffle(a, b, lower);
      vectors[at + bit] = a.code->shuffle(a, b, upper);
    }
  }
  return vectors;
}

Val some_lanes(Val vector, int first, int count) {
  std::vector<int32_t> chosen(count);
  std::iota(chosen.begin(), chosen.end(), first);
  return vector.code->make<mlir::LLVM::ShuffleVectorOp>(vector.value, vector.value, chosen);
}

}  // namespace cutline::codegen
