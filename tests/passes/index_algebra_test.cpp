#include "passes/kernels/index_algebra.h"

#include "tests/support/catch.h"
#include "tests/support/dice.h"

namespace cutline::testing {
namespace {

// Walks the expression itself, so that it shares nothing with the simplifier.
int64_t value_of(const IndexAlgebra& algebra, const Index& index, const std::vector<int64_t>& symbols) {
  int64_t sum = index.constant.value();
  for (const auto& [id, coefficient] : index.terms) {
    const Atom& atom = algebra.atom(id);
    int64_t value =
        atom.kind == Atom::Kind::Symbol ? symbols[atom.symbol] : value_of(algebra, atom.inner, symbols);
    REQUIRE(value >= 0);
    value /= atom.divisor.value();
    sum += coefficient.value() * (atom.modulus != 0 ? value % atom.modulus.value() : value);
  }
  return sum;
}

TEST_CASE("a row and a column come back out of a position") {
  IndexAlgebra algebra;
  const Index row = algebra.symbol(0, 100), column = algebra.symbol(1, 768), position = row * 768 + column;
  CHECK(algebra.quotient(position, 768) == row);
  CHECK(algebra.remainder(position, 768) == column);
  CHECK(algebra.restride(position, {4, 25, 768}, {25 * 800, 800, 1}) == row * 800 + column);
}

TEST_CASE("a permutation and its inverse leave no arithmetic") {
  IndexAlgebra algebra;
  const Index position = algebra.symbol(0, 2 * 3 * 5);
  const Index permuted = algebra.restride(position, {2, 3, 5}, {1, 10, 2});
  CHECK(algebra.restride(permuted, {3, 5, 2}, {5, 1, 15}) == position);
}

TEST_CASE("a bound lets a coordinate be split, and is then forgotten") {
  IndexAlgebra algebra;
  const Index batch = algebra.symbol(0, 32), token = algebra.symbol(1, 1024);
  const Index shifted_row = batch * 1023 + algebra.bounded(token, {0, 1022});
  const Index address = algebra.restride(shifted_row, {32, 1023}, {1024, 1});
  CHECK(algebra.substitute(address, 2, {}) == batch * 1024 + token);
}

TEST_CASE("simplified indices have the values and the ranges of plain arithmetic") {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    INFO("seed " << seed);
    Dice dice(seed);
    IndexAlgebra algebra;
    const std::vector<int64_t> sizes{dice.between(1, 40), dice.pick({2, 4, 8, 12})};
    const std::vector<int64_t> symbols{dice.below(sizes[0]), dice.below(sizes[1])};
    std::vector<std::pair<Index, int64_t>> pool{{algebra.symbol(0, sizes[0]), symbols[0]},
                                                {algebra.symbol(1, sizes[1]), symbols[1]}};
    for (int step = 0; step < 8; ++step) {
      const auto [a, a_value] = pool.back();
      const auto [b, b_value] = pool[dice.below(std::ssize(pool))];
      const auto size = [&](int64_t fixed) { return Size(fixed, seed % 2 ? dice.pick({1, 1, 2, 3, 4}) : 1); };
      const Size factor = size(dice.pick({-4, -1, 1, 2, 4, 8, 12})), shift = size(dice.pick({0, 0, -3, 8})),
                 divisor = size(dice.pick({2, 3, 4, 8, 24}));
      const int64_t sum = a_value * factor.value() + b_value + shift.value(), by = divisor.value(),
                    rest = (sum % by + by) % by;
      const Index index = a * factor + b + shift;
      pool.push_back(dice.one_in(2) ? std::pair(algebra.quotient(index, divisor), (sum - rest) / by)
                                    : std::pair(algebra.remainder(index, divisor), rest));
      const auto& [result, expected] = pool.back();
      REQUIRE(value_of(algebra, result, symbols) == expected);
      REQUIRE(algebra.range(result).low <= expected);
      REQUIRE(algebra.range(result).high >= expected);
    }
  }
}

}  // namespace
}  // namespace cutline::testing
