// Reports for a person at a terminal.
#pragma once

#include <span>

#include "passes/report/explain.h"

namespace cutline {

// Long lists are cut short unless `all` is set.

// What is saved, what is recomputed, and the totals beside those of saving everything.
std::string plan_table(const Plan& plan, bool all = false);
std::string comparison_table(const Comparison& comparison, bool all = false);
std::string explanation_text(const Explanation& explanation, bool all = false);
std::string frontier_table(std::span<const Totals> frontier, const Device& device);

}  // namespace cutline
