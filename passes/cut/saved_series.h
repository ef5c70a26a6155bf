// Fills in between the vertices of the hull. Identical layers all flip at one price, so an edge can span most
// of the range, and a budget that falls on it should flip only as many as it must.
#pragma once

#include "passes/cut/budget_search.h"
#include "passes/cut/hull.h"

namespace cutline {

// Cuts by increasing saved bytes and decreasing cost, from the hull's last vertex to its first.
Series saved_bytes_series(const CutProblem& problem, const CutCosts& costs, const Hull& hull);

}  // namespace cutline
