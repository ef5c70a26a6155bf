// The derivatives of the scalar functions.
#pragma once

#include <span>

#include "passes/rewrite/autodiff/term.h"

namespace cutline::autodiff {

// False where the derivative by that operand is zero everywhere that it exists.
bool has_slope(Fn fn, size_t operand);

// g times the derivative of z = fn(operands...) by one operand, which must have a slope.
Term scalar_gradient(Fn fn, size_t operand, std::span<const ValueId> operands, const Term& z, const Term& g);

}  // namespace cutline::autodiff
