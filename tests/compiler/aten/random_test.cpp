#include <cmath>
#include <set>

#include "compiler/ir/interpreter.h"
#include "tests/compiler/aten/graphs.h"

namespace cutline::testing {
namespace {

constexpr int kDraws = 20000;

struct Sample {
  double mean = 0, variance = 0;
  std::set<double> values;
};

// "%x" is a tensor of ones.
Sample sample_of(std::string_view op, std::string_view args, std::string_view dtype = "f32") {
  const std::string ones = fmt::format(
      R"({{"name": "x", "op": "ones", "args": [[{}]], "kwargs": {{"dtype": "{}"}}}},)", kDraws, dtype);
  const Tensor drawn = interpret(lowered("", ones + node(op, args)), {}, {.seed = 1}).at("y");
  Sample sample;
  for (int i = 0; i < kDraws; ++i) {
    sample.values.insert(drawn.real(i));
    sample.mean += drawn.real(i) / kDraws;
  }
  for (int i = 0; i < kDraws; ++i) sample.variance += std::pow(drawn.real(i) - sample.mean, 2) / kDraws;
  return sample;
}

// The mean is held to four standard errors.
void check_moments(const Sample& sample, double mean, double variance) {
  CHECK(std::abs(sample.mean - mean) < 4 * std::sqrt(variance / kDraws));
  CHECK(std::abs(sample.variance / variance - 1) < 0.08);
}

}  // namespace

TEST_CASE("rand is uniform and stays below 1 in every type") {
  for (const char* dtype : {"f64", "f32", "f16", "bf16"}) {
    const Sample sample = sample_of("rand_like", R"("%x")", dtype);
    check_moments(sample, 0.5, 1.0 / 12);
    CHECK(*sample.values.begin() >= 0);
    CHECK(*sample.values.rbegin() < 1);
  }
}

TEST_CASE("Random ops have their distributions' moments") {
  check_moments(sample_of("randn_like", R"("%x")"), 0, 1);
  check_moments(sample_of("normal", R"("%x", 3)"), 1, 9);
  check_moments(sample_of("normal_functional", R"("%x", -2, 0.5)"), -2, 0.25);
  check_moments(sample_of("uniform", R"("%x", -1, 5)"), 2, 3);
  check_moments(sample_of("exponential", R"("%x", 2)"), 0.5, 0.25);
  check_moments(sample_of("bernoulli", R"("%x", 0.25)"), 0.25, 0.1875);
}

TEST_CASE("randint covers its range, small or large") {
  const Sample small = sample_of("randint_like", R"("%x", -2, 3)", "i64");
  CHECK(small.values == std::set<double>{-2, -1, 0, 1, 2});
  check_moments(small, 0, 2);
  const Sample large = sample_of("randint_like", R"("%x", 1000000000000000)", "i64");
  CHECK(large.values.size() == kDraws);
  check_moments(large, 5e14, 1e30 / 12);
}

TEST_CASE("Dropout keeps the mean") {
  const Sample sample = sample_of("dropout", R"("%x", 0.75)");
  CHECK(sample.values == std::set<double>{0, 4});
  check_moments(sample, 1, 3);
}

TEST_CASE("Two calls draw different numbers") {
  const Graph graph =
      lowered("", R"({"name": "a", "op": "rand", "args": [[64]]}, {"name": "b", "op": "rand", "args": [[64]]},
                                     {"name": "e", "op": "eq", "args": ["%a", "%b"]},)" +
                      node("any", R"("%e")"));
  CHECK(interpret(graph, {}).at("y").integer(0) == 0);
}

}  // namespace cutline::testing
