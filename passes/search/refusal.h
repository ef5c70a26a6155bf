// What to say when a budget cannot be met: the smallest one found, and what makes it up.
#pragma once

#include "passes/cut/choice.h"
#include "passes/cut/problem.h"
#include "passes/options.h"

namespace cutline {

struct Refusal {
  std::string message;
};

// `nearest` breaks one of the options' budgets.
Refusal refusal_of(const CutProblem& problem, const CutOptions& options, const Choice& nearest);

}  // namespace cutline
