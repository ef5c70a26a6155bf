// Integer expressions for positions and addresses, simplified by what is known of their ranges. This is what
// lets a chain of views cost nothing: with c in [0, 768), (768 r + c) / 768 is r, and 768 (p / 768) + p % 768
// is p. It makes no use of a factor that a varying size has only by chance.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <vector>

#include "compiler/ir/size.h"

namespace cutline {

using AtomId = int32_t;

// constant + the sum of coefficient x atom. No coefficient is 0.
struct Index {
  Size constant;
  std::map<AtomId, Size> terms;

  auto operator<=>(const Index&) const = default;
};

Index operator+(Index a, const Index& b);
Index operator+(Index a, Size b);
Index operator*(Index a, Size factor);

// Both ends included.
struct Range {
  int64_t low = 0, high = 0;
  auto operator<=>(const Range&) const = default;
};

struct Atom {
  enum class Kind : uint8_t {
    // Something the caller knows by `symbol`.
    Symbol,
    // inner / divisor, modulo `modulus` unless that is 0. `inner` is never negative.
    Digit,
    // `inner`, which is known to be in `range` wherever its value matters.
    Bounded,
  };
  Kind kind = Kind::Symbol;
  int32_t symbol = 0;
  Index inner;
  Size divisor = 1, modulus = 0;
  Range range;

  auto operator<=>(const Atom&) const = default;
};

class IndexAlgebra {
 public:
  const Atom& atom(AtomId id) const { return *atoms_[id]; }
  Range range(const Index& index) const;

  // In [0, size).
  Index symbol(int32_t symbol, int64_t size);
  Index bounded(const Index& index, Range range);
  // Both round down.
  Index quotient(const Index& index, Size divisor);
  Index remainder(const Index& index, Size modulus);

  // The sum of coordinate x stride, for the coordinates that row-major `position` has in `shape`.
  Index restride(const Index& position, const Sizes& shape, const Sizes& strides);

  // With `replacement` for the symbol, and with bounds forgotten.
  Index substitute(const Index& index, int32_t symbol, const Index& replacement);

 private:
  // index = factor x high + low, with low in [0, factor).
  struct Split {
    Size factor;
    Index high, low;
  };

  Index intern(Atom atom);
  Index digit(const Index& inner, Size divisor, Size modulus);
  const Atom* lone_digit(const Index& index) const;
  // `index` less the multiple of `divisor` that leaves small coefficients and is never negative.
  Index leftover(const Index& index, Size divisor, Index& multiples) const;
  Split split(const Index& index, Size divisor) const;
  Index recombined(Index index);

  std::map<Atom, AtomId> ids_;
  std::vector<const Atom*> atoms_;
};

}  // namespace cutline
