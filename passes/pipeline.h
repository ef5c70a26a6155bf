// From a traced step to a plan. Every command and every library goes through here, so all reach one plan.
#pragma once

#include <span>

#include "passes/plan.h"

namespace cutline {

struct Trace;
struct GraphText;
class Frontier;

// A UserError for a bad graph or bad options, and a BudgetError if no plan fits.
Plan plan_step(const Trace& trace, const CutOptions& options);

// The same, for a step that is planned at many sizes. `copied` are the volatile outputs that its plans have
// been seen to save, and it adds to them. Finding one takes a second search.
Plan plan_step(const Trace& trace, const CutOptions& options, std::vector<std::string>& copied);

// The step's plans under every peak, for callers that pick more than once. `trace` must outlive it.
Frontier search_step(const Trace& trace, const CutOptions& options);

// The trade-off between peak and time, smallest peak first.
// Each is what plan_step gives with its peak as the budget.
std::vector<Totals> step_frontier(const Trace& trace, const CutOptions& options);
// The same, with each plan whole.
std::vector<FrontierPoint> step_frontier_points(const Trace& trace, const CutOptions& options);

// The two halves of plan_step without chunking, for callers that offer graphs of their own.

// Lowers, differentiates, rewrites and legalises.
Graph prepare_graph(const Trace& trace, const CutOptions& options);

// Cuts a graph that is legalised for the options' target.
Plan plan_graph(Graph graph, const CutOptions& options);

// Runs stages, by their names in --dump, on a graph that has been verified. A UserError for an unknown name,
// or for a graph that lacks an earlier stage.
void run_stages(GraphText& text, std::span<const std::string> names, const CutOptions& options);

// The device and the target that the options come to, defaults applied.
Device device_of(const CutOptions& options);
Target target_of(const CutOptions& options);

}  // namespace cutline
