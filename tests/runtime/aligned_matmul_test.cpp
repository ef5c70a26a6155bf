#include "runtime/cuda/aligned_matmul.h"

#include "tests/support/catch.h"

namespace cutline {
namespace {

constexpr int64_t kOdd = 50257, kEven = 50256, kPitch = 50304, kWidth = 768;

// Of bf16, with every matrix at one address.
MatmulCall product(int64_t rows, int64_t columns, int64_t depth, std::byte* data) {
  return {.size = {rows, columns, depth, DType::BF16},
          .result_type = DType::BF16,
          .lhs = {{.transposed = rows == kOdd, .pitch = kPitch}, data},
          .rhs = {{.transposed = columns == kOdd, .pitch = kWidth}, data},
          .result = {{.pitch = kPitch}, data}};
}

TEST_CASE("a long odd size of a matmul is split into an aligned part and the rest") {
  const auto memory = std::make_unique_for_overwrite<std::byte[]>(2 * kOdd * kWidth);
  std::byte* const data = memory.get();

  MatmulCall logits = product(64, kOdd, kWidth, data);
  logits.bias = data;
  const std::vector<MatmulCall> by_columns = aligned_parts(logits);
  REQUIRE(by_columns.size() == 2);
  CHECK(by_columns[0].size.columns == 1);
  CHECK(by_columns[0].rhs.data == data + 2 * kEven * kWidth);
  CHECK(by_columns[0].result.data == data + 2 * kEven);
  CHECK(by_columns[0].bias == data + 2 * kEven);
  CHECK(by_columns[1].size.columns == kEven);

  const std::vector<MatmulCall> by_depth = aligned_parts(product(64, kWidth, kOdd, data));
  REQUIRE(by_depth.size() == 2);
  CHECK(by_depth[0].size.depth == 1);
  CHECK(by_depth[0].lhs.data == data + 2 * kEven);
  CHECK(by_depth[0].rhs.data == data + 2 * kEven * kWidth);
  CHECK(!by_depth[0].accumulate);
  CHECK(by_depth[1].size.depth == kEven);
  CHECK(by_depth[1].accumulate);

  MatmulCall gradient = product(kOdd, kWidth, 64, data);
  gradient.result.pitch = kWidth;
  const std::vector<MatmulCall> by_rows = aligned_parts(gradient);
  REQUIRE(by_rows.size() == 2);
  CHECK(by_rows[0].size.rows == 1);
  CHECK(by_rows[0].lhs.data == data + 2 * kEven);
  CHECK(by_rows[0].result.data == data + 2 * kEven * kWidth);
  CHECK(by_rows[1].size.rows == kEven);

  logits.result.pitch = kOdd;
  CHECK(aligned_parts(logits).size() == 1);
}

}  // namespace
}  // namespace cutline
