// A number in a step that is compiled at many sizes. Its value is exact. Its two factors only say what a
// kernel may count on, so that the same kernel serves the other sizes: a wrong split costs a compilation,
// never a result.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/shape.h"

namespace cutline {

struct Size {
  constexpr Size() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): any number is a size that does not vary.
  constexpr Size(int64_t value) : fixed(value) {}
  constexpr Size(int64_t fixed, int64_t varying) : fixed(fixed), varying(fixed == 0 ? 1 : varying) {}

  // A number of which nothing is known but whether it varies.
  static constexpr Size opaque(int64_t value, bool varies) {
    return varies && value != 0 ? Size(value < 0 ? -1 : 1, value < 0 ? -value : value) : Size(value);
  }

  constexpr int64_t value() const { return fixed * varying; }
  constexpr bool varies() const { return varying != 1; }
  // For choices that affect only speed. It is the same from just above one power of two up to the next.
  int64_t typical() const;

  // Equal values whose factors differ are equal only by chance.
  auto operator<=>(const Size&) const = default;

  int64_t fixed = 0;
  // Positive.
  int64_t varying = 1;
};

// Stands in a shape for a dimension of which it is not known whether it varies.
constexpr Size kUnknownSize = -1;

using Sizes = std::vector<Size>;
// Most values have one of a few shapes.
using SharedSizes = std::shared_ptr<const Sizes>;

constexpr Size operator*(Size a, Size b) { return {a.fixed * b.fixed, a.varying * b.varying}; }
constexpr Size operator-(Size a) { return {-a.fixed, a.varying}; }
Size operator+(Size a, Size b);
inline Size operator-(Size a, Size b) { return a + -b; }

// Not by chance. `divisor` is positive.
constexpr bool divides(Size divisor, Size size) {
  return size.fixed == 0 || (size.fixed % divisor.fixed == 0 && size.varying % divisor.varying == 0);
}
Size common_divisor(Size a, Size b);
// They round down and up.
Size quotient_of(Size size, Size divisor);
Size pieces_of(Size size, Size piece);

Size product_of(std::span<const Size> sizes);
Sizes dense_strides(const Sizes& shape);
// `strides`, each as a product of the sizes that lie inside it where it is one.
Sizes strides_of(const Sizes& shape, const Strides& strides);

// "96", or "8n" for a multiple of 8 that varies.
std::string to_string(Size size);

}  // namespace cutline
