// Values that ATen refuses when it meets them, and that so can only be refused as the step runs.
#include "compiler/aten/ops/family.h"

namespace cutline::aten {

Term refusal(Site& site, Term bad, std::string cause, CheckedOn where) {
  const ValueId flag = site.convert(bad.value(), DType::I32);
  const op::CheckIndex check{.size = 1, .cause = std::move(cause), .cpu_only = where == CheckedOn::Cpu};
  return site.term(site.add_one(check, {flag}, {DType::I64, site.shape(flag)}));
}

Term is_outside(Term x, double low, double high) {
  const Term above = x >= low, below = x <= high;
  return apply(Fn::Not, {above & below});
}

}  // namespace cutline::aten
