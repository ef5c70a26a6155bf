#include "runtime/cuda/aligned_matmul.h"

#include <algorithm>

#include "runtime/matmul_tiles.h"

namespace cutline {
namespace {

constexpr int64_t kAlignment = 16;
// Below these, a second launch costs more than a better kernel saves.
constexpr int64_t kShortestSplit = 4096, kFewestProducts = int64_t{1} << 30;

bool is_worth_splitting(const MatmulCall& call) {
  const MatmulSize& size = call.size;
  const auto is_aligned = [](const MatmulCall::Matrix& matrix, DType dtype) {
    return matrix.pitch * size_of(dtype) % kAlignment == 0;
  };
  return size.batch == 1 && size.rows * size.columns >= kFewestProducts / std::max<int64_t>(1, size.depth) &&
         is_aligned(call.lhs, size.operands) && is_aligned(call.rhs, size.operands) &&
         is_aligned(call.result, call.result_type);
}

// The part of `call` that starts at these positions.
MatmulCall from(MatmulCall call, int64_t row, int64_t column, int64_t depth) {
  call.lhs = tiles::corner(call.lhs, call.size.operands, {0, row, depth});
  call.rhs = tiles::corner(call.rhs, call.size.operands, {0, depth, column});
  call.result = tiles::corner(call.result, call.result_type, {0, row, column});
  if (call.bias) call.bias += column * size_of(call.result_type);
  call.size.rows -= row;
  call.size.columns -= column;
  call.size.depth -= depth;
  return call;
}

}  // namespace

std::vector<MatmulCall> aligned_parts(const MatmulCall& call) {
  if (!is_worth_splitting(call)) return {call};
  const auto aligned = [&](int64_t length) {
    return length < kShortestSplit ? length : length - length % (kAlignment / size_of(call.size.operands));
  };
  std::vector<MatmulCall> parts;
  MatmulCall main = call;
  if (const int64_t rows = aligned(call.size.rows); rows < call.size.rows) {
    parts.push_back(from(main, rows, 0, 0));
    main.size.rows = rows;
  }
  if (const int64_t columns = aligned(call.size.columns); columns < call.size.columns) {
    parts.push_back(from(main, 0, columns, 0));
    main.size.columns = columns;
  }
  // The short part of the depth comes first, so that only its small sum is rounded twice.
  if (const int64_t depth = aligned(call.size.depth); depth < call.size.depth && !call.bias) {
    parts.push_back(from(main, 0, 0, depth));
    main.size.depth = depth;
    main.accumulate = true;
  }
  parts.push_back(main);
  return parts;
}

}  // namespace cutline
