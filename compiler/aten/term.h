// Elementwise formulas written as formulas: `x * sigmoid(x)` appends two nodes.
#pragma once

#include <initializer_list>

#include "compiler/ir/builder.h"

namespace cutline::aten {

// A value, with the type in which a formula on it computes. Or a literal number.
class Term {
 public:
  // Computes in the arithmetic type of `dtype`.
  Term(Builder& builder, ValueId value, DType dtype)
      : builder_(&builder), value_(value), compute_(arithmetic_type(dtype)) {}
  Term(double number) : literal_(number) {}
  Term(int64_t number) : literal_(number) {}
  // That would be a ValueId, taken for a number.
  Term(int32_t) = delete;

  ValueId value() const { return value_; }
  // Another value in the same formula.
  Term with(ValueId value) const { return {*builder_, value, compute_}; }

  // The first term that is not a literal gives the type to compute in.
  friend Term apply(Fn fn, std::initializer_list<Term> terms);
  // The dimensions stay, with size 1.
  friend Term reduced(Combine combine, Term term, const std::vector<int>& dims);
  friend Term without_gradient(Term term);
  // The value in the type that it computes in. A formula that reads a 16-bit operand more than once starts
  // with this, so that autodiff sums the parts of its gradient before it rounds.
  friend Term widened(Term term);

  // The formula's result. Where it can, this retypes the last node and adds none, so the term is spent.
  ValueId finish(DType dtype) const;

 private:
  Builder* builder_ = nullptr;
  ValueId value_ = kNone;
  DType compute_ = DType::F64;
  Scalar literal_;
  // Made by apply(), and so known to nobody but the formula.
  bool temporary_ = false;
};

Term apply(Fn fn, std::initializer_list<Term> terms);
Term reduced(Combine combine, Term term, const std::vector<int>& dims);
Term without_gradient(Term term);
Term widened(Term term);

inline Term operator-(Term a) { return apply(Fn::Neg, {a}); }
inline Term operator+(Term a, Term b) { return apply(Fn::Add, {a, b}); }
inline Term operator-(Term a, Term b) { return apply(Fn::Sub, {a, b}); }
inline Term operator*(Term a, Term b) { return apply(Fn::Mul, {a, b}); }
inline Term operator/(Term a, Term b) { return apply(Fn::Div, {a, b}); }
inline Term operator==(Term a, Term b) { return apply(Fn::Eq, {a, b}); }
inline Term operator!=(Term a, Term b) { return apply(Fn::Ne, {a, b}); }
inline Term operator<(Term a, Term b) { return apply(Fn::Lt, {a, b}); }
inline Term operator<=(Term a, Term b) { return apply(Fn::Le, {a, b}); }
inline Term operator>(Term a, Term b) { return apply(Fn::Gt, {a, b}); }
inline Term operator>=(Term a, Term b) { return apply(Fn::Ge, {a, b}); }
// Logical on the results of comparisons, and bitwise on integers.
inline Term operator&(Term a, Term b) { return apply(Fn::And, {a, b}); }
inline Term operator|(Term a, Term b) { return apply(Fn::Or, {a, b}); }
inline Term operator^(Term a, Term b) { return apply(Fn::Xor, {a, b}); }

inline Term where(Term condition, Term a, Term b) { return apply(Fn::Select, {condition, a, b}); }
inline Term abs(Term a) { return apply(Fn::Abs, {a}); }
inline Term exp(Term a) { return apply(Fn::Exp, {a}); }
inline Term log(Term a) { return apply(Fn::Log, {a}); }
inline Term log1p(Term a) { return apply(Fn::Log1p, {a}); }
inline Term sqrt(Term a) { return apply(Fn::Sqrt, {a}); }
inline Term tanh(Term a) { return apply(Fn::Tanh, {a}); }
inline Term sigmoid(Term a) { return apply(Fn::Sigmoid, {a}); }
inline Term min(Term a, Term b) { return apply(Fn::Min, {a, b}); }
inline Term max(Term a, Term b) { return apply(Fn::Max, {a, b}); }
inline Term is_nan(Term a) { return apply(Fn::Ne, {a, a}); }
inline Term square(Term a) { return apply(Fn::Mul, {a, a}); }
inline Term sum(Term a, const std::vector<int>& dims) { return reduced(Combine::Sum, a, dims); }

// Adds no node for a factor of 1.
inline Term scaled(Term a, double factor) { return factor == 1 ? a : a * factor; }

}  // namespace cutline::aten
