#include "compiler/codegen/cpu/vector_math.h"

#include <limits>
#include <numbers>

namespace cutline::codegen {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0.693359375, kLn2Low = std::numbers::ln2 - kLn2High;

// Horner's rule, highest power first.
Val polynomial(Val x, std::initializer_list<double> coefficients) {
  Val sum;
  for (const double coefficient : coefficients)
    sum = sum ? fma(sum, x, x.like(coefficient)) : x.like(coefficient);
  return sum;
}

Val bits_of(Val x) { return x.bitcast(x.code->getIntegerType(x.element_type().getIntOrFloatBitWidth())); }
Val power_of_two(Val exponent) { return ((exponent + 127) << 23).bitcast(exponent.code->getF32Type()); }
Val signed_shift_right(Val x, int count) { return binary<mlir::arith::ShRSIOp>(x, x.like(count)); }
Val with_sign_of(Val magnitude, Val x) { return binary<mlir::math::CopySignOp>(magnitude, x); }
// A NaN stays.
Val at_most(Val x, double bound) { return select(x > bound, x.like(bound), x); }

// e^x = 2^n e^r, with |r| <= ln(2) / 2.
Val exp(Val x) {
  // Adding this rounds to an integer, and leaves it in the low bits.
  constexpr double kRounder = 0x1.8p23;
  // Masked scores are common. Giving them 0 outright spares the processor's slow path for underflow.
  const Val vanishes = x < -104;
  x = select(vanishes, x.like(0), at_most(x, 89));
  const Val rounded = fma(x, x.like(std::numbers::log2e), x.like(kRounder)), n = rounded - kRounder;
  const Val r = fma(n, x.like(-kLn2Low), fma(n, x.like(-kLn2High), x));
  const Val power = polynomial(r, {0.00139263761, 0.00836333353, 0.0416665524, 0.166665763, 0.5, 1, 1});
  // In two steps, so that results near overflow and subnormal ones come out right.
  const Val exponent = bits_of(rounded) - bits_of(x.like(kRounder)), half = signed_shift_right(exponent, 1);
  return select(vanishes, x.like(0), power * power_of_two(half) * power_of_two(exponent - half));
}

// log x = n ln 2 + log(1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
Val log(Val x) {
  const Val subnormal = x < 0x1p-126;
  const Val bits = bits_of(select(subnormal, x * 0x1p23, x));
  const Val exponent = signed_shift_right(bits - bits_of(x.like(std::numbers::sqrt2 / 2)), 23);
  const Val f = (bits - (exponent << 23)).bitcast(x.element_type()) - 1;
  const Val n =
      x.code->make<mlir::arith::SIToFPOp>(x.type(), select(subnormal, exponent - 23, exponent).value);
  const Val curve = polynomial(f, {0.0697161183, -0.114797339, 0.116854198, -0.124256872, 0.142490581,
                                   -0.166678026, 0.200007156, -0.24999997, 0.333333313, -0.5});
  const Val result = fma(n, x.like(kLn2High), f + fma(curve, f * f, n * kLn2Low));
  const Val special =
      select(x == 0, x.like(-kInfinity), select(x < 0, x.like(std::numeric_limits<double>::quiet_NaN()), x));
  return select((x > 0) & (x < kInfinity), result, special);
}

// An odd polynomial below 0.625, where the formula would cancel.
Val tanh(Val x) {
  const Val size = abs(x), square = size * size;
  const Val small =
      fma(size * square,
          polynomial(square, {-0.00609671418, 0.0209971797, -0.0538509078, 0.133327693, -0.333333284}), size);
  return with_sign_of(select(size < 0.625, small, 1 - 2 / (exp(2 * at_most(size, 10)) + 1)), x);
}

// An odd polynomial below 1, and on [1, 4] one less the exponential of a fit to log(erfc).
Val erf(Val x) {
  const Val size = at_most(abs(x), 4);
  const Val small = fma(size,
                        polynomial(size * size, {7.87587487e-05, -0.00080168643, 0.00518908724, -0.0268542115,
                                                 0.112835944, -0.37612626, 0.128379166}),
                        size);
  const Val log_rest =
      polynomial(size - 1, {1.6371514e-06, -3.29608301e-05, 0.000320239575, -0.00205430086, 0.0100778081,
                            -0.041575741, -0.84310472, -2.63896775, -1.84960556});
  return with_sign_of(select(size < 1, small, 1 - exp(log_rest)), x);
}

// In f64, write x = k pi / 2 + r with |r| <= pi / 2, and k even for a sine and odd for a cosine.
// The result is then +-sin(r).
Val sine_or_cosine(Fn fn, Val x) {
  constexpr double kRounder = 0x1.8p52, kHalfPiLow = 6.123233995736766e-17;
  Code& code = *x.code;
  const Val wide = resize(x, code.getF64Type());
  const Val turns = wide * std::numbers::inv_pi;
  const Val rounded = (fn == Fn::Cos ? turns + 0.5 : turns) + kRounder;
  const Val k = 2 * (rounded - kRounder) - (fn == Fn::Cos ? 1 : 0);
  const Val r = fma(k, k.like(-kHalfPiLow), fma(k, k.like(-std::numbers::pi / 2), wide));
  const Val sine =
      r * polynomial(r * r, {-2.4078282631913104e-08, 2.7536381067442041e-06, -0.00019841085469334525,
                             0.008333332764254275, -0.16666666663853422, 1});
  const Val result =
      resize((bits_of(sine) ^ (bits_of(rounded) << 63)).bitcast(code.getF64Type()), x.element_type());
  // Larger angles need more digits of pi. Only their own lanes take the C library's answer.
  const Val huge = abs(x) > 1e9;
  return code.branch(
      any_lane(huge), x.type(),
      [&] { return select(huge, code.call_for_each_lane(c_name(fn, x), {x}), result); },
      [&] { return result; });
}

}  // namespace

Val vector_function(Fn fn, Val x) {
  if (fn == Fn::Rsqrt) return 1 / x.code->make<mlir::math::SqrtOp>(x.value);
  if (!x.element_type().isF32()) return {};
  switch (fn) {
    case Fn::Exp:
      return exp(x);
    case Fn::Log:
      return log(x);
    case Fn::Tanh:
      return tanh(x);
    case Fn::Erf:
      return erf(x);
    case Fn::Sin:
    case Fn::Cos:
      return sine_or_cosine(fn, x);
    default:
      return {};
  }
}

}  // namespace cutline::codegen
