#include <cmath>

#include "compiler/aten/ops/family.h"

namespace cutline::aten {
namespace {

struct Operands {
  DType dtype;
  Term a, b;
};

Operands operands_as(Site& site, DType dtype) {
  return {dtype, site.term("self", dtype), site.term("other", dtype)};
}
Operands operands_of(Site& site) { return operands_as(site, site.promoted({"self", "other"})); }
Operands float_operands_of(Site& site) {
  return operands_as(site, floating(site.promoted({"self", "other"})));
}

template <Fn Function>
Results promoting(Site& site) {
  const auto [dtype, a, b] = operands_of(site);
  return {site.map(Function, {a.value(), b.value()}, dtype)};
}

template <Fn Function>
Results of_floats(Site& site) {
  const auto [dtype, a, b] = float_operands_of(site);
  return {site.map(Function, {a.value(), b.value()}, dtype)};
}

template <Term (*Formula)(Term, Term)>
Results float_formula(Site& site) {
  const auto [dtype, a, b] = float_operands_of(site);
  return {Formula(a, b).finish(dtype)};
}

// Unlike arithmetic, a comparison rounds a number to the common type, so a bf16 0.1 equals 0.1.
ValueId comparand(Site& site, std::string_view name, DType common) {
  if (!site.is_tensor(name)) return site.splat(site.scalar(name), {common, {}});
  return is_half(common) ? site.convert(site.tensor(name), common) : site.tensor(name);
}

template <Fn Function>
Results comparison(Site& site) {
  const DType common = site.promoted({"self", "other"});
  return {site.map(Function, {comparand(site, "self", common), comparand(site, "other", common)}, common)};
}

template <Fn Function>
Results logical(Site& site) {
  return {site.map(Function, {site.tensor("self"), site.tensor("other")}, DType::Bool)};
}

Term times_argument(Site& site, Term term, std::string_view name, DType dtype) {
  if (site.number(name) == 1) return term;
  if (!is_float(dtype) && site.number(name) != std::trunc(site.number(name)))
    throw UserError("'{}' must be an integer for {} tensors, not {}", name, name_of(dtype),
                    site.number(name));
  return apply(dtype == DType::Bool ? Fn::And : Fn::Mul, {term, site.term(name, dtype)});
}

Results add(Site& site) {
  const auto [dtype, a, b] = operands_of(site);
  return {apply(dtype == DType::Bool ? Fn::Or : Fn::Add, {a, times_argument(site, b, "alpha", dtype)})
              .finish(dtype)};
}

Results subtract(Site& site) {
  const auto [dtype, a, b] = operands_of(site);
  return {(a - times_argument(site, b, "alpha", dtype)).finish(dtype)};
}

Results subtract_from(Site& site) {
  const auto [dtype, a, b] = operands_of(site);
  return {(b - times_argument(site, a, "alpha", dtype)).finish(dtype)};
}

Results multiply(Site& site) {
  const auto [dtype, a, b] = operands_of(site);
  return {site.map(dtype == DType::Bool ? Fn::And : Fn::Mul, {a.value(), b.value()}, dtype)};
}

// Where truncating and flooring division part: the remainder is not zero, and its sign is not the divisor's.
Term signs_differ(Term rest, Term divisor) {
  const Term negative = rest < 0.0;
  const Term differ = negative ^ (divisor < 0.0);
  return differ & (rest != 0.0);
}

// ATen refuses an integer divisor of zero on the CPU. On a GPU the result is not defined.
Operands operands_to_divide(Site& site) {
  Operands operands = operands_of(site);
  if (is_float(operands.dtype) || (!site.is_tensor("other") && site.number("other") != 0)) return operands;
  operands.b = operands.b + refusal(site, operands.b == 0.0, "an integer is divided by zero", CheckedOn::Cpu);
  return operands;
}

Results fmod(Site& site) {
  const auto [dtype, a, b] = operands_to_divide(site);
  return {site.map(Fn::Rem, {a.value(), b.value()}, dtype)};
}

Results floor_divide(Site& site) {
  const auto [dtype, a, b] = operands_to_divide(site);
  const Term rest = apply(Fn::Rem, {a, b}), one_less = signs_differ(rest, b), plain = a / b;
  if (!is_float(dtype)) return {(plain - one_less).finish(dtype)};
  // floor(a / b) is one too many where the quotient rounds up to a whole number, as 1 / 0.1 does.
  const Term exact = (a - rest) / b - one_less;
  return {apply(Fn::Round, {where(b == 0.0, plain, exact)}).finish(dtype)};
}

Results divide(Site& site) {
  if (!site.has("rounding_mode")) return of_floats<Fn::Div>(site);
  if (site.choice("rounding_mode", {"floor", "trunc"}) == 0) return floor_divide(site);
  const auto [dtype, a, b] = operands_to_divide(site);
  return {(is_float(dtype) ? apply(Fn::Trunc, {a / b}) : a / b).finish(dtype)};
}

Results remainder(Site& site) {
  const auto [dtype, a, b] = operands_to_divide(site);
  const Term rest = apply(Fn::Rem, {a, b}), wrapped = rest + b;
  return {where(signs_differ(rest, b), wrapped, rest).finish(dtype)};
}

// Square and multiply, over every bit that the exponent may have.
Term integer_power(Term base, Term exponent, int64_t bits) {
  const auto bit = [&](int64_t position) { return (exponent & (int64_t{1} << position)) != 0.0; };
  const Term lowest = where(bit(0), base, 1.0);
  Term result = lowest, factor = base;
  for (int64_t position = 1; position < bits; ++position) {
    factor = square(factor);
    const Term product = result * factor;
    result = where(bit(position), product, result);
  }
  const Term inverse = where(abs(base) == 1.0, lowest, 0.0);
  return where(exponent < 0.0, inverse, result);
}

Term integer_power(Term base, int64_t exponent) {
  if (exponent == 1) return base;
  const Term even = square(integer_power(base, exponent / 2));
  return exponent % 2 == 0 ? even : even * base;
}

Results pow(Site& site) {
  const DType dtype = site.promoted({"self", "exponent"});
  const Term base = site.term("self", dtype);
  if (site.is_tensor("exponent")) {
    const Term exponent = site.term("exponent", dtype);
    if (is_float(dtype)) return {apply(Fn::Pow, {base, exponent}).finish(dtype)};
    return {integer_power(base, exponent, 8 * size_of(dtype) - (dtype == DType::U8 ? 0 : 1)).finish(dtype)};
  }
  const double exponent = site.number("exponent");
  if (exponent == 0) return {site.splat(int64_t{1}, {dtype, site.shape(base.value())})};
  if (is_float(dtype) || exponent == 1) return {power(base, exponent).finish(dtype)};
  if (exponent < 0) throw UserError("an integer tensor cannot be raised to the negative power {}", exponent);
  return {integer_power(base, site.whole("exponent")).finish(dtype)};
}

template <Fn Function>
Results ignoring_nan(Site& site) {
  const auto [dtype, a, b] = operands_of(site);
  const Term extreme = apply(Function, {a, b}), unless_a = where(is_nan(a), b, extreme);
  return {where(is_nan(b), a, unless_a).finish(dtype)};
}

// Scaled by the larger side, so that the squares neither overflow nor vanish.
Term hypotenuse(Term a, Term b) {
  const Term x = abs(a), y = abs(b), larger = without_gradient(max(x, y));
  const Term unit = where(larger == 0.0, 1.0, larger), across = square(x / unit);
  const Term length = sqrt(across + square(y / unit)) * unit, endless = x == kInfinity;
  return where(endless | (y == kInfinity), kInfinity, length);
}

Term log_add_exp(Term a, Term b) {
  const Term larger = max(a, b), rest = log1p(exp(-abs(a - b)));
  // Equal infinities have no difference.
  return larger + where(abs(larger) == kInfinity, 0.0, rest);
}

Term x_log_y(Term x, Term y) {
  const Term zero = x == 0.0;
  return x * log(where(zero & ((y <= 0.0) | (y == kInfinity)), 1.0, y));
}

ValueId condition_of(Site& site, std::string_view name) {
  const ValueId condition = site.tensor(name);
  if (site.dtype(condition) != DType::Bool && site.dtype(condition) != DType::U8)
    throw UserError("'{}' must be a bool tensor, not {}", name, to_string(site.type(condition)));
  return site.convert(condition, DType::Bool);
}

Results select(Site& site) {
  const ValueId condition = condition_of(site, "condition");
  const auto [dtype, a, b] = operands_of(site);
  return {site.map(Fn::Select, {condition, a.value(), b.value()}, dtype)};
}

Results masked_fill(Site& site) {
  const DType dtype = site.dtype(site.self());
  return {
      site.map(Fn::Select, {condition_of(site, "mask"), site.operand("value", dtype), site.self()}, dtype)};
}

// On a bound that is a number the gradient is 0, and with a bound that is a tensor it is shared.
Term limited(Site& site, Term x, std::string_view name, Fn choose, DType dtype) {
  if (!site.has(name)) return x;
  const Term bound = site.term(name, dtype);
  if (site.is_tensor(name) || std::isnan(site.number(name))) return apply(choose, {x, bound});
  return where(choose == Fn::Max ? x <= bound : x >= bound, bound, x);
}

Results clamp(Site& site) {
  if (!site.has("min") && !site.has("max")) throw UserError("it needs 'min', 'max' or both");
  const DType dtype = site.promoted({"self", "min", "max"});
  const Term raised = limited(site, site.term("self", dtype), "min", Fn::Max, dtype);
  return {limited(site, raised, "max", Fn::Min, dtype).finish(dtype)};
}

// Measured from the nearer end, so that a weight of 1 gives that end exactly.
Results lerp(Site& site) {
  const DType dtype = require_float(site.promoted({"self", "end", "weight"}));
  const Term start = widened(site.term("self", dtype)), end = widened(site.term("end", dtype));
  const Term weight = site.term("weight", dtype), early = abs(weight) < 0.5, gap = end - start;
  const Term step = where(early, weight, weight - 1.0) * gap;
  return {(where(early, start, end) + step).finish(dtype)};
}

template <Fn Function>
Results add_combined(Site& site) {
  const DType dtype = site.promoted({"self", "tensor1", "tensor2"});
  if (Function == Fn::Div) require_float(dtype);
  const Term first = times_argument(site, site.term("tensor1", dtype), "value", dtype);
  const Term part = apply(Function, {first, site.term("tensor2", dtype)});
  return {(site.term("self", dtype) + part).finish(dtype)};
}

Results fused_multiply_add(Site& site) {
  const DType dtype = site.promoted({"a", "b", "c"});
  const Term a = site.term("a", dtype), b = site.term("b", dtype), c = site.term("c", dtype);
  return {(is_float(dtype) ? apply(Fn::Fma, {a, b, c}) : a * b + c).finish(dtype)};
}

constexpr std::string_view kPair = "operand self, operand other";
constexpr std::string_view kTensors = "tensor self, tensor other";
constexpr std::string_view kWithAlpha = "operand self, operand other, number alpha=1";
constexpr std::string_view kThreeAndValue = "tensor self, tensor tensor1, tensor tensor2, *, number value=1";

constexpr OpRow kRows[] = {
    {"add.Tensor add.Scalar", kWithAlpha, add},
    {"sub.Tensor sub.Scalar subtract.Tensor", kWithAlpha, subtract},
    {"rsub.Tensor rsub.Scalar", kWithAlpha, subtract_from},
    {"mul.Tensor mul.Scalar multiply.Tensor", kPair, multiply},
    {"div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode divide.Tensor true_divide.Tensor "
     "true_divide.Scalar",
     "operand self, operand other, *, str? rounding_mode", divide},
    {"floor_divide floor_divide.Scalar", kPair, floor_divide},
    {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", kPair, remainder},
    {"fmod.Tensor fmod.Scalar", kPair, fmod},
    {"pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", "operand self, operand exponent", pow},
    {"maximum max.other", kTensors, promoting<Fn::Max>},
    {"minimum min.other", kTensors, promoting<Fn::Min>},
    {"fmax", kTensors, ignoring_nan<Fn::Max>},
    {"fmin", kTensors, ignoring_nan<Fn::Min>},
    {"atan2", kTensors, of_floats<Fn::Atan2>},
    {"copysign.Tensor copysign.Scalar", kPair, of_floats<Fn::CopySign>},
    {"hypot", kTensors, float_formula<hypotenuse>},
    {"logaddexp", kTensors, float_formula<log_add_exp>},
    {"xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", kPair, float_formula<x_log_y>},
    {"eq.Tensor eq.Scalar", kPair, comparison<Fn::Eq>},
    {"ne.Tensor ne.Scalar", kPair, comparison<Fn::Ne>},
    {"lt.Tensor lt.Scalar", kPair, comparison<Fn::Lt>},
    {"le.Tensor le.Scalar", kPair, comparison<Fn::Le>},
    {"gt.Tensor gt.Scalar", kPair, comparison<Fn::Gt>},
    {"ge.Tensor ge.Scalar", kPair, comparison<Fn::Ge>},
    {"logical_and", kTensors, logical<Fn::And>},
    {"logical_or", kTensors, logical<Fn::Or>},
    {"logical_xor", kTensors, logical<Fn::Xor>},
    {"bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor __and__.Tensor __and__.Scalar", kPair,
     promoting<Fn::And>},
    {"bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor __or__.Tensor __or__.Scalar", kPair,
     promoting<Fn::Or>},
    {"bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor __xor__.Tensor __xor__.Scalar", kPair,
     promoting<Fn::Xor>},
    {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor "
     "__lshift__.Tensor __lshift__.Scalar",
     kPair, promoting<Fn::Shl>},
    {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor "
     "__rshift__.Tensor __rshift__.Scalar",
     kPair, promoting<Fn::Shr>},
    {"where.self where.ScalarSelf where.ScalarOther where.Scalar",
     "tensor condition, operand self, operand other", select},
    {"masked_fill.Scalar masked_fill.Tensor", "tensor self, tensor mask, operand value", masked_fill},
    {"clamp clamp.Tensor clip clip.Tensor", "tensor self, operand? min, operand? max", clamp},
    {"clamp_min clamp_min.Tensor", "tensor self, operand min", clamp},
    {"clamp_max clamp_max.Tensor", "tensor self, operand max", clamp},
    {"lerp.Scalar lerp.Tensor", "tensor self, tensor end, operand weight", lerp},
    {"addcmul", kThreeAndValue, add_combined<Fn::Mul>},
    {"addcdiv", kThreeAndValue, add_combined<Fn::Div>},
    {"prims.fma", "operand a, operand b, operand c", fused_multiply_add},
};

}  // namespace

Term power(Term x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return square(x);
  if (exponent == 3) return square(x) * x;
  if (exponent == 4) return square(square(x));
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return apply(Fn::Rsqrt, {x});
  if (exponent == -1 || exponent == -2) return 1.0 / power(x, -exponent);
  return apply(Fn::Pow, {x, exponent});
}

Family binary_ops() { return {"Pointwise, of several tensors", kRows}; }

}  // namespace cutline::aten
