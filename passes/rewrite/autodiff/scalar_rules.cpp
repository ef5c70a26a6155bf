#include "passes/rewrite/autodiff/scalar_rules.h"

#include <numbers>

#include "runtime/error.h"

namespace cutline::autodiff {
namespace {

Term sign(const Term& x) { return x.apply(Fn::Gt, 0.0) - x.apply(Fn::Lt, 0.0); }

// As a product, which does not cancel near 1 as 1 - x * x does.
Term one_minus_square(const Term& x) { return (1.0 - x) * (x + 1.0); }

Term unary_gradient(Fn fn, const Term& x, const Term& z, const Term& g) {
  using std::numbers::inv_sqrtpi, std::numbers::ln10, std::numbers::ln2;
  // clang-format off
  switch (fn) {
    case Fn::Convert: return g;
    case Fn::Neg:     return -g;
    case Fn::Abs:     return g * sign(x);
    case Fn::Sqrt:    return g / (z * 2.0);
    case Fn::Rsqrt:   return g * (z * z * z * -0.5);
    case Fn::Exp:     return g * z;
    case Fn::Exp2:    return g * z * ln2;
    case Fn::Expm1:   return g * (z + 1.0);
    case Fn::Log:     return g / x;
    case Fn::Log1p:   return g / (x + 1.0);
    case Fn::Log2:    return g / (x * ln2);
    case Fn::Log10:   return g / (x * ln10);
    case Fn::Sin:     return g * x.apply(Fn::Cos);
    case Fn::Cos:     return g * -x.apply(Fn::Sin);
    case Fn::Tan:     return g * (z * z + 1.0);
    case Fn::Asin:    return g * one_minus_square(x).apply(Fn::Rsqrt);
    case Fn::Acos:    return g * -one_minus_square(x).apply(Fn::Rsqrt);
    case Fn::Atan:    return g / (x * x + 1.0);
    case Fn::Sinh:    return g * x.apply(Fn::Cosh);
    case Fn::Cosh:    return g * x.apply(Fn::Sinh);
    case Fn::Tanh:    return g * one_minus_square(z);
    case Fn::Asinh:   return g * (x * x + 1.0).apply(Fn::Rsqrt);
    case Fn::Acosh:   return g * ((x - 1.0) * (x + 1.0)).apply(Fn::Rsqrt);
    case Fn::Atanh:   return g / one_minus_square(x);
    case Fn::Erf:     return g * ((-(x * x)).apply(Fn::Exp) * (2 * inv_sqrtpi));
    case Fn::Erfc:    return g * ((-(x * x)).apply(Fn::Exp) * (-2 * inv_sqrtpi));
    case Fn::NormalCdf: return g * ((x * x * -0.5).apply(Fn::Exp) * (inv_sqrtpi / std::numbers::sqrt2));
    case Fn::Sigmoid: return g * (z * (1.0 - z));
    default:          fail_internally("a scalar function has no derivative");
  }
  // clang-format on
}

// At 0 the formulas give NaN, but x^0 is flat in x, and 0^y is flat in y.
Term power_gradient(bool by_base, const Term& x, const Term& y, const Term& z, const Term& g) {
  if (by_base) return where(equals(y, 0.0), 0.0, g * (y * x.apply(Fn::Pow, y - 1.0)));
  const Term slope = z * x.apply(Fn::Log);
  return g * where(equals(x, 0.0), where(y.apply(Fn::Ge, 0.0), 0.0, slope), slope);
}

Term binary_gradient(Fn fn, bool by_first, const Term& x, const Term& y, const Term& z, const Term& g) {
  const Term &self = by_first ? x : y, &other = by_first ? y : x;
  switch (fn) {
    case Fn::Add:
      return g;
    case Fn::Sub:
      return by_first ? g : -g;
    case Fn::Mul:
    case Fn::Fma:
      return g * other;
    case Fn::Div:
      return by_first ? g / y : -g * (x / y / y);
    case Fn::Rem:
      return by_first ? g : -g * (x / y).apply(Fn::Trunc);
    case Fn::Pow:
      return power_gradient(by_first, x, y, z, g);
    case Fn::Atan2: {
      const Term square = x * x + y * y;
      return g * where(equals(square, 0.0), 0.0, (by_first ? y : -x) / square);
    }
    case Fn::CopySign:
      return g * sign(x).apply(Fn::Mul, x.with(1.0).apply(Fn::CopySign, y));
    case Fn::Min:
    case Fn::Max:
      return where(self.apply(fn == Fn::Max ? Fn::Lt : Fn::Gt, other), 0.0, where(equals(x, y), g * 0.5, g));
    default:
      fail_internally("a scalar function has no derivative");
  }
}

}  // namespace

bool has_slope(Fn fn, size_t operand) {
  const bool steps =
      fn == Fn::Floor || fn == Fn::Ceil || fn == Fn::Round || fn == Fn::Trunc || is_comparison(fn);
  return !steps && !(fn == Fn::CopySign && operand == 1);
}

Term scalar_gradient(Fn fn, size_t operand, std::span<const ValueId> operands, const Term& z, const Term& g) {
  const Term x = g.with(operands[0]);
  if (fn == Fn::Select) return operand == 1 ? where(x, g, 0.0) : where(x, 0.0, g);
  if (operands.size() == 1) return unary_gradient(fn, x, z, g);
  // Fma's addend.
  if (operand == 2) return g;
  return binary_gradient(fn, operand == 0, x, g.with(operands[1]), z, g);
}

}  // namespace cutline::autodiff
