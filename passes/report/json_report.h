// Reports for programs. A report is one JSON object, whose keys docs/cost-model.md lists.
#pragma once

#include "passes/report/explain.h"

namespace cutline {

// What a report may hold besides the plan.
struct ReportExtras {
  std::optional<Explanation> explanation;
  std::optional<Comparison> comparison;
  std::optional<std::vector<Totals>> frontier;
};

std::string plan_json(const Plan& plan, const ReportExtras& extras = {});

}  // namespace cutline
