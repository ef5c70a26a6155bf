#include "compiler/ir/size.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace cutline {

int64_t Size::typical() const { return fixed * static_cast<int64_t>(std::bit_ceil<uint64_t>(varying)); }

Size operator+(Size a, Size b) {
  if (a.fixed == 0 || b.fixed == 0) return a.fixed == 0 ? b : a;
  if (a.varying == b.varying) return {a.fixed + b.fixed, a.varying};
  const Size common = common_divisor(a, b);
  return common * Size::opaque((a.value() + b.value()) / common.value(), true);
}

Size common_divisor(Size a, Size b) {
  const auto [less, more] = std::minmax(a.varying, b.varying);
  if (a.fixed == 0 || b.fixed == 0) return {std::gcd(a.fixed, b.fixed), more};
  return {std::gcd(a.fixed, b.fixed), more % less == 0 ? less : 1};
}

Size quotient_of(Size size, Size divisor) {
  if (divides(divisor, size)) return {size.fixed / divisor.fixed, size.varying / divisor.varying};
  const int64_t value = size.value(), by = divisor.value();
  return Size::opaque(value / by - (value % by < 0), size.varying != divisor.varying);
}

Size pieces_of(Size size, Size piece) { return -quotient_of(-size, piece); }

Size product_of(std::span<const Size> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), [](Size a, Size b) { return a * b; });
}

Sizes dense_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;)
    strides[dim - 1] = strides[dim] * (shape[dim] == 0 ? Size(1) : shape[dim]);
  return strides;
}

Sizes strides_of(const Sizes& shape, const Strides& strides) {
  Sizes result(strides.begin(), strides.end());
  if (std::ranges::none_of(shape, &Size::varies)) return result;
  std::vector<size_t> order;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] != 1 && strides[dim] > 0) order.push_back(dim);
  }
  std::ranges::sort(order, {}, [&](size_t dim) { return strides[dim]; });
  Size inside = 1;
  for (const size_t dim : order) {
    if (strides[dim] == inside.value()) {
      result[dim] = inside;
    } else if (inside.varies()) {
      // A padded pitch is a whole number of vectors.
      const int64_t unit = std::gcd<int64_t>(strides[dim], 8);
      result[dim] = {unit, strides[dim] / unit};
    }
    inside = result[dim] * shape[dim];
  }
  return result;
}

std::string to_string(Size size) { return std::to_string(size.fixed) + (size.varies() ? "n" : ""); }

}  // namespace cutline
