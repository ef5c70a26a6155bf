// The accuracy of the functions that Cutline writes itself, against the C library in f64.
#include <bit>
#include <cmath>
#include <numbers>

#include "tests/kernels/harness.h"
#include "tests/support/catch.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

// Every 4099th bit pattern, so all exponents and both signs, then the special values, then the usual range
// densely.
Tensor samples() {
  constexpr int64_t kSpread = 1 << 20;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<float> special{0.0f, -0.0f,     kInfinity,      -kInfinity, 1,
                                   -1,   88.7228f,  88.7229f,       -103.9f,    -104.1f,
                                   1e9f, 0x1p-149f, 0x1.fffffep127f};
  Tensor x = Dice(0).tensor({DType::F32, {2 * kSpread}}, -10, 10);
  for (uint32_t i = 0; i < kSpread; ++i) x.set_real(i, std::bit_cast<float>(i * 4099));
  for (size_t i = 0; i < special.size(); ++i) x.set_real(kSpread + i, special[i]);
  return x;
}

double ulps_apart(double got, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact) || std::isnan(got)) return std::isnan(exact) == std::isnan(got) ? 0 : HUGE_VAL;
  if (std::isinf(rounded) || exact == 0)
    return got == rounded && std::signbit(got) == std::signbit(rounded) ? 0 : HUGE_VAL;
  return std::abs(got - exact) / std::ldexp(1, std::max(std::ilogb(exact), -126) - 23);
}

TEST_CASE("vector functions are within 2 ulp everywhere, and keep signs, infinities and NaN") {
  const std::vector<std::pair<Fn, double (*)(double)>> functions{{Fn::Exp, std::exp},   {Fn::Log, std::log},
                                                                 {Fn::Tanh, std::tanh}, {Fn::Erf, std::erf},
                                                                 {Fn::Sin, std::sin},   {Fn::Cos, std::cos}};
  TestGraph t;
  const ValueId x = t.input(samples());
  for (const auto& [fn, exact] : functions) t.output(t.b.map(fn, {x}));
  const NamedTensors results = run_on(Target::Cpu, t.graph, t.inputs);
  const Numbers arguments = numbers_of(t.inputs.at("x0"));
  for (size_t i = 0; i < functions.size(); ++i) {
    const Numbers got = numbers_of(results.at("y" + std::to_string(i)));
    std::pair<double, double> worst;
    for (size_t at = 0; at < got.size(); ++at)
      worst = std::max(worst, {ulps_apart(got[at], functions[i].second(arguments[at])), arguments[at]});
    INFO(info_of(functions[i].first).name << " of " << worst.second);
    CHECK(worst.first <= 2);
  }
}

TEST_CASE("the normal distribution's function is within 2^-20 of every bf16, and 0 far below") {
  TestGraph t;
  Tensor x({DType::F32, {1 << 16}});
  for (uint32_t i = 0; i < 1 << 16; ++i) x.set_real(i, std::bit_cast<float>(i << 16));
  t.output(t.b.map(Fn::NormalCdf, {t.input(x)}));
  for (const Target target : kTargets) {
    const Numbers got = numbers_of(run_on(target, t.graph, t.inputs).at("y0"));
    int64_t misses = 0;
    for (int64_t i = 0; i < std::ssize(got); ++i) {
      const double exact = std::erfc(-x.real(i) / std::numbers::sqrt2) / 2;
      misses += std::isnan(exact)  ? !std::isnan(got[i])
                : x.real(i) <= -14 ? got[i] != 0
                                   : !(std::abs(got[i] - exact) <= 0x1p-20);
    }
    INFO("on " << place_of(target));
    CHECK(misses == 0);
  }
}

}  // namespace
}  // namespace cutline::testing
