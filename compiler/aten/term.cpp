#include "compiler/aten/term.h"

#include <algorithm>

namespace cutline::aten {

Term apply(Fn fn, std::initializer_list<Term> terms) {
  // Select's condition speaks for the type only if both choices are literals.
  const auto* typed = std::find_if(terms.begin() + (fn == Fn::Select ? 1 : 0), terms.end(),
                                   [](const Term& term) { return term.builder_ != nullptr; });
  Term result = typed == terms.end() ? *terms.begin() : *typed;
  Builder& builder = *result.builder_;
  std::vector<ValueId> operands;
  operands.reserve(terms.size());
  for (const Term& term : terms) {
    const DType literal_type = std::holds_alternative<double>(term.literal_) ? DType::F64 : DType::I64;
    operands.push_back(term.builder_ ? term.value_ : builder.splat(term.literal_, {literal_type, {}}));
  }
  const bool logical =
      info_of(fn).domain == FnDomain::Bits &&
      std::ranges::all_of(operands, [&](ValueId operand) { return builder.dtype(operand) == DType::Bool; });
  result.value_ = builder.map(fn, std::move(operands), logical ? DType::Bool : result.compute_);
  result.temporary_ = true;
  return result;
}

Term reduced(Combine combine, Term term, const std::vector<int>& dims) {
  if (dims.empty()) return term;
  return term.with(term.builder_->reduce(combine, term.value_, dims, term.compute_));
}

Term without_gradient(Term term) { return term.with(term.builder_->alias(term.value_, true)); }

Term widened(Term term) { return term.with(term.builder_->convert(term.value_, term.compute_)); }

ValueId Term::finish(DType dtype) const {
  Graph& graph = builder_->graph();
  const bool unread = temporary_ && value_ + 1 == graph.values.size();
  if (!unread || graph.type(value_).dtype != compute_) return builder_->convert(value_, dtype);
  graph.values[value_].type.dtype = dtype;
  return value_;
}

}  // namespace cutline::aten
