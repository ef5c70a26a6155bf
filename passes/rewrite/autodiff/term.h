// Arithmetic on graph values, so that a derivative reads as its formula.
#pragma once

#include <concepts>

#include "compiler/ir/builder.h"

namespace cutline::autodiff {

// A value, and the type in which expressions that begin with it are computed.
struct Term {
  Builder* builder;
  ValueId id;
  DType dtype;

  Term with(ValueId other) const { return {builder, other, dtype}; }
  Term with(double number) const { return with(builder->real(number)); }
  Term with(const Term& other) const { return with(other.id); }

  // fn(*this, others...), each a Term or a double.
  template <typename... Others>
  Term apply(Fn fn, const Others&... others) const {
    return with(builder->map(fn, {id, with(others).id...}, dtype));
  }
};

template <typename T>
concept Operand = std::same_as<T, Term> || std::same_as<T, double>;

Term operator+(const Term& a, const Operand auto& b) { return a.apply(Fn::Add, b); }
Term operator-(const Term& a, const Operand auto& b) { return a.apply(Fn::Sub, b); }
Term operator*(const Term& a, const Operand auto& b) { return a.apply(Fn::Mul, b); }
Term operator/(const Term& a, const Operand auto& b) { return a.apply(Fn::Div, b); }
inline Term operator-(double a, const Term& b) { return b.with(a) - b; }
inline Term operator-(const Term& a) { return a.apply(Fn::Neg); }

// Comparisons give a bool value, which counts as 0 or 1 in arithmetic.
Term equals(const Term& a, const Operand auto& b) { return a.apply(Fn::Eq, b); }
Term where(const Term& condition, const Operand auto& then, const Operand auto& otherwise) {
  return condition.apply(Fn::Select, then, otherwise);
}

}  // namespace cutline::autodiff
