#include "passes/kernels/index_algebra.h"

#include <algorithm>
#include <functional>

namespace cutline {

Index operator+(Index a, const Index& b) {
  a.constant = a.constant + b.constant;
  for (const auto& [atom, coefficient] : b.terms) {
    Size& sum = a.terms[atom];
    sum = sum + coefficient;
    if (sum == 0) a.terms.erase(atom);
  }
  return a;
}

Index operator+(Index a, Size b) {
  a.constant = a.constant + b;
  return a;
}

Index operator*(Index a, Size factor) {
  if (factor == 0) return {};
  a.constant = a.constant * factor;
  for (auto& [atom, coefficient] : a.terms) coefficient = coefficient * factor;
  return a;
}

Range IndexAlgebra::range(const Index& index) const {
  Range sum{index.constant.value(), index.constant.value()};
  for (const auto& [id, size] : index.terms) {
    const Range& range = atom(id).range;
    const int64_t coefficient = size.value();
    sum.low += coefficient * (coefficient > 0 ? range.low : range.high);
    sum.high += coefficient * (coefficient > 0 ? range.high : range.low);
  }
  return sum;
}

Index IndexAlgebra::intern(Atom atom) {
  if (atom.range.low >= atom.range.high) return {atom.range.low};
  const auto [entry, fresh] = ids_.try_emplace(std::move(atom), static_cast<AtomId>(atoms_.size()));
  if (fresh) atoms_.push_back(&entry->first);
  return {0, {{entry->second, 1}}};
}

Index IndexAlgebra::symbol(int32_t symbol, int64_t size) {
  return intern({.symbol = symbol, .range = {0, size - 1}});
}

Index IndexAlgebra::bounded(const Index& index, Range bounds) {
  const Range known = range(index);
  if (known.low >= bounds.low && known.high <= bounds.high) return index;
  return intern({.kind = Atom::Kind::Bounded,
                 .inner = index,
                 .range = {std::max(known.low, bounds.low), std::min(known.high, bounds.high)}});
}

Index IndexAlgebra::digit(const Index& inner, Size divisor, Size modulus) {
  const Range known = range(inner);
  Range result{known.low / divisor.value(), known.high / divisor.value()};
  if (result.high < modulus.value()) modulus = 0;
  if (modulus != 0) result = {0, modulus.value() - 1};
  if (divisor == 1 && modulus == 0) return inner;
  return intern(
      {.kind = Atom::Kind::Digit, .inner = inner, .divisor = divisor, .modulus = modulus, .range = result});
}

const Atom* IndexAlgebra::lone_digit(const Index& index) const {
  if (index.constant != 0 || index.terms.size() != 1 || index.terms.begin()->second != 1) return nullptr;
  const Atom& only = atom(index.terms.begin()->first);
  return only.kind == Atom::Kind::Digit ? &only : nullptr;
}

Index IndexAlgebra::leftover(const Index& index, Size divisor, Index& multiples) const {
  Index rest{index.constant};
  bool varies = divisor.varies() || index.constant.varies();
  for (const auto& [id, coefficient] : index.terms) {
    if (divides(divisor, coefficient)) {
      multiples.terms[id] = quotient_of(coefficient, divisor);
    } else {
      rest.terms[id] = coefficient;
      varies |= coefficient.varies() && coefficient.fixed < 0;
    }
  }
  const int64_t low = range(rest).low;
  if (!varies) {
    multiples.constant = quotient_of(low, divisor);
  } else if (low >= index.constant.value() && divides(divisor, index.constant)) {
    multiples.constant = quotient_of(index.constant, divisor);
  } else if (low < 0) {
    multiples.constant = Size::opaque(quotient_of(low, divisor.value()).value(), true);
  }
  return rest + -multiples.constant * divisor;
}

// For 8 q + l with l in [0, 8) and a divisor of 64: factor 8, high q, low l.
// The factor is 1 if there is none.
IndexAlgebra::Split IndexAlgebra::split(const Index& index, Size divisor) const {
  Split best{1, index, {}};
  for (const auto& [id, coefficient] : index.terms) {
    Split candidate{common_divisor(divisor, coefficient)};
    if (candidate.factor.value() <= best.factor.value()) continue;
    candidate.low = leftover(index, candidate.factor, candidate.high);
    if (range(candidate.low).high < candidate.factor.value()) best = std::move(candidate);
  }
  return best;
}

Index IndexAlgebra::quotient(const Index& index, Size divisor) {
  Index multiples;
  const Index rest = leftover(index, divisor, multiples);
  if (range(rest).high < divisor.value()) return multiples;
  if (const Split parts = split(rest, divisor); parts.factor != 1)
    return multiples + quotient(parts.high, quotient_of(divisor, parts.factor));
  if (const Atom* inner = lone_digit(rest); inner && divides(divisor, inner->modulus))
    return multiples + digit(inner->inner, inner->divisor * divisor, quotient_of(inner->modulus, divisor));
  return multiples + digit(rest, divisor, 0);
}

Index IndexAlgebra::remainder(const Index& index, Size modulus) {
  Index multiples;
  Index rest = leftover(index, modulus, multiples);
  if (range(rest).high < modulus.value()) return rest;
  if (const Split parts = split(rest, modulus); parts.factor != 1)
    return remainder(parts.high, quotient_of(modulus, parts.factor)) * parts.factor + parts.low;
  if (const Atom* inner = lone_digit(rest); inner && divides(modulus, inner->modulus))
    return digit(inner->inner, inner->divisor, modulus);
  return digit(rest, 1, modulus);
}

// Joins neighbouring digits of one number: (p / a) % m + m ((p / (a m)) % n) is (p / a) % (m n).
Index IndexAlgebra::recombined(Index index) {
  for (const auto& [low_id, low_weight] : index.terms) {
    const Atom& low = atom(low_id);
    if (low.kind != Atom::Kind::Digit || low.modulus == 0) continue;
    for (const auto& [high_id, high_weight] : index.terms) {
      const Atom& high = atom(high_id);
      if (high.kind != Atom::Kind::Digit || high.divisor != low.divisor * low.modulus ||
          high_weight != low_weight * low.modulus || high.inner != low.inner) {
        continue;
      }
      Index joined = index + digit(low.inner, low.divisor, low.modulus * high.modulus) * low_weight;
      joined = joined + Index{0, {{low_id, -low_weight}, {high_id, -high_weight}}};
      return recombined(std::move(joined));
    }
  }
  return index;
}

Index IndexAlgebra::restride(const Index& position, const Sizes& shape, const Sizes& strides) {
  Index sum;
  // The positions in the dimensions already taken, which are the inner ones.
  Size inner = 1;
  const Size all = product_of(shape);
  for (size_t dim = shape.size(); dim > 0;) {
    if (shape[--dim] == 1) continue;
    // Dimensions that follow each other in memory count as one.
    const Size stride = strides[dim];
    Size size = shape[dim];
    for (; dim > 0 && (shape[dim - 1] == 1 || strides[dim - 1] == stride * size); --dim)
      size = size * shape[dim - 1];
    if (stride != 0) {
      const Index coordinate = quotient(position, inner);
      sum = sum + (inner * size == all ? coordinate : remainder(coordinate, size)) * stride;
    }
    inner = inner * size;
  }
  return recombined(std::move(sum));
}

Index IndexAlgebra::substitute(const Index& index, int32_t symbol, const Index& replacement) {
  std::map<AtomId, Index> done;
  const std::function<Index(const Index&)> rebuild = [&](const Index& sum) {
    Index result{sum.constant};
    for (const auto& [id, coefficient] : sum.terms) {
      const Atom& old = atom(id);
      const auto [entry, fresh] = done.try_emplace(id, Index{0, {{id, 1}}});
      Index& term = entry->second;
      if (fresh && old.kind != Atom::Kind::Symbol) {
        term = quotient(rebuild(old.inner), old.divisor);
        if (old.modulus != 0) term = remainder(term, old.modulus);
      } else if (fresh && old.symbol == symbol) {
        term = replacement;
      }
      result = result + term * coefficient;
    }
    return recombined(std::move(result));
  };
  return rebuild(index);
}

}  // namespace cutline
