// What to say when a budget cannot be met: the smallest one found, and what makes it up.
#pragma once

#include "passes/cut/partitioner.h"

namespace cutline {

struct Refusal {
  std::string message;
};

// `nearest` breaks one of the options' budgets.
Refusal refusal_of(const CutProblem& problem, const CutOptions& options, const Choice& nearest);

// A BudgetError if the values that must be offloaded do not fit the options' host memory.
void check_host_memory(const Partitioner& partitioner, const CutOptions& options);

}  // namespace cutline
