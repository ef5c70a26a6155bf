#include <cmath>
#include <numbers>

#include "compiler/aten/ops/family.h"

namespace cutline::aten {
namespace {

template <Fn Function>
Results of_floats(Site& site) {
  return {site.map(Function, {site.self()}, floating(site.dtype(site.self())))};
}

template <Fn Function>
Results of_own_type(Site& site) {
  return {site.map(Function, {site.self()}, site.dtype(site.self()))};
}

template <Fn Function>
Results rounding(Site& site) {
  return is_integer(site.dtype(site.self())) ? Results{site.self()} : of_own_type<Function>(site);
}

template <Term (*Formula)(Term)>
Results float_formula(Site& site) {
  const DType dtype = floating(site.dtype(site.self()));
  return {Formula({site, site.self(), dtype}).finish(dtype)};
}

template <Term (*Formula)(Term)>
Results predicate(Site& site) {
  return {Formula({site, site.self(), floating(site.dtype(site.self()))}).value()};
}

Term reciprocal(Term x) { return 1.0 / x; }
Term frac(Term x) { return x - apply(Fn::Trunc, {x}); }
Term deg2rad(Term x) { return x * (std::numbers::pi / 180); }
Term rad2deg(Term x) { return x * (180 / std::numbers::pi); }
Term is_inf(Term x) { return abs(x) == kInfinity; }
Term is_finite(Term x) { return abs(x) < kInfinity; }
Term is_positive_inf(Term x) { return x == kInfinity; }
Term is_negative_inf(Term x) { return x == -kInfinity; }
Term sign_bit(Term x) { return apply(Fn::CopySign, {1.0, x}) < 0.0; }

Term sinc(Term x) {
  const Term zero = x == 0.0;
  const Term angle = where(zero, 1.0, x) * std::numbers::pi;
  return where(zero, 1.0, apply(Fn::Sin, {angle}) / angle);
}

Results absolute(Site& site) {
  return site.dtype(site.self()) == DType::U8 ? Results{site.self()} : of_own_type<Fn::Abs>(site);
}

Results sign(Site& site) {
  const DType dtype = site.dtype(site.self());
  if (dtype == DType::Bool) return {site.self()};
  const Term x = site.term(site.self()), positive = x > 0.0;
  return {(positive - (x < 0.0)).finish(dtype)};
}

Results squared(Site& site) {
  const DType dtype = site.dtype(site.self()) == DType::Bool ? DType::I64 : site.dtype(site.self());
  return {site.map(Fn::Mul, {site.self(), site.self()}, dtype)};
}

Results round_to_decimals(Site& site) {
  const double decimals = site.number("decimals"), unit = std::pow(10.0, std::abs(decimals));
  const Term x = site.term(site.self());
  const Term result =
      decimals < 0 ? apply(Fn::Round, {x / unit}) * unit : apply(Fn::Round, {x * unit}) / unit;
  return {result.finish(site.dtype(site.self()))};
}

Results logit(Site& site) {
  const DType dtype = floating(site.dtype(site.self()));
  Term x = widened({site, site.self(), dtype});
  if (site.has("eps")) {
    const double eps = site.number("eps");
    const Term capped = where(x > 1 - eps, 1 - eps, x);
    x = where(x < eps, eps, capped);
  }
  return {log(x / (1.0 - x)).finish(dtype)};
}

Results nan_to_num(Site& site) {
  const DType dtype = site.dtype(site.self());
  if (!is_float(dtype)) return {site.self()};
  const auto number_or = [&](std::string_view name, double fallback) {
    return site.has(name) ? site.number(name) : fallback;
  };
  const Term x = site.term(site.self());
  Term y = where(is_nan(x), number_or("nan", 0), x);
  y = where(x == kInfinity, number_or("posinf", limits_of(dtype).largest), y);
  return {where(x == -kInfinity, number_or("neginf", -limits_of(dtype).largest), y).finish(dtype)};
}

Results logical_not(Site& site) { return {(site.term(site.self()) == 0.0).value()}; }

constexpr std::string_view kSelf = "tensor self";

constexpr OpRow kRows[] = {
    {"neg negative", kSelf, of_own_type<Fn::Neg>},
    {"abs absolute", kSelf, absolute},
    {"sign sgn", kSelf, sign},
    {"square", kSelf, squared},
    {"reciprocal", kSelf, float_formula<reciprocal>},
    {"sqrt", kSelf, of_floats<Fn::Sqrt>},
    {"rsqrt", kSelf, of_floats<Fn::Rsqrt>},
    {"exp", kSelf, of_floats<Fn::Exp>},
    {"exp2", kSelf, of_floats<Fn::Exp2>},
    {"expm1", kSelf, of_floats<Fn::Expm1>},
    {"log", kSelf, of_floats<Fn::Log>},
    {"log1p", kSelf, of_floats<Fn::Log1p>},
    {"log2", kSelf, of_floats<Fn::Log2>},
    {"log10", kSelf, of_floats<Fn::Log10>},
    {"sin", kSelf, of_floats<Fn::Sin>},
    {"cos", kSelf, of_floats<Fn::Cos>},
    {"tan", kSelf, of_floats<Fn::Tan>},
    {"asin", kSelf, of_floats<Fn::Asin>},
    {"acos", kSelf, of_floats<Fn::Acos>},
    {"atan", kSelf, of_floats<Fn::Atan>},
    {"sinh", kSelf, of_floats<Fn::Sinh>},
    {"cosh", kSelf, of_floats<Fn::Cosh>},
    {"tanh", kSelf, of_floats<Fn::Tanh>},
    {"asinh", kSelf, of_floats<Fn::Asinh>},
    {"acosh", kSelf, of_floats<Fn::Acosh>},
    {"atanh", kSelf, of_floats<Fn::Atanh>},
    {"erf", kSelf, of_floats<Fn::Erf>},
    {"erfc", kSelf, of_floats<Fn::Erfc>},
    {"sigmoid", kSelf, of_floats<Fn::Sigmoid>},
    {"logit", "tensor self, number? eps", logit},
    {"sinc", kSelf, float_formula<sinc>},
    {"deg2rad", kSelf, float_formula<deg2rad>},
    {"rad2deg", kSelf, float_formula<rad2deg>},
    {"floor", kSelf, rounding<Fn::Floor>},
    {"ceil", kSelf, rounding<Fn::Ceil>},
    {"trunc", kSelf, rounding<Fn::Trunc>},
    {"round", kSelf, rounding<Fn::Round>},
    {"round.decimals", "tensor self, *, int decimals", round_to_decimals},
    {"frac", kSelf, float_formula<frac>},
    {"nan_to_num", "tensor self, number? nan, number? posinf, number? neginf", nan_to_num},
    {"isnan", kSelf, predicate<is_nan>},
    {"isinf", kSelf, predicate<is_inf>},
    {"isfinite", kSelf, predicate<is_finite>},
    {"isposinf", kSelf, predicate<is_positive_inf>},
    {"isneginf", kSelf, predicate<is_negative_inf>},
    {"signbit", kSelf, predicate<sign_bit>},
    {"logical_not", kSelf, logical_not},
    {"bitwise_not", kSelf, of_own_type<Fn::Not>},
};

}  // namespace

Family unary_ops() { return {"Pointwise, of one tensor", kRows}; }

}  // namespace cutline::aten
