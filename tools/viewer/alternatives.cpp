#include "tools/viewer/alternatives.h"

#include <algorithm>
#include <set>

#include "passes/cut/partitioner.h"
#include "passes/pipeline.h"
#include "runtime/error.h"

namespace cutline::viewer {
namespace {

// A task or a copy takes about 50 bytes of the page in each plan, so this keeps the trade-off to some 5 MB.
constexpr size_t kMostFrontierTasks = 100'000;
constexpr size_t kFewestFrontierPlans = 4;

// The plan's device and options, with another graph and schedule.
Plan beside(const Plan& plan, Graph graph, Choice choice) {
  Plan other{std::move(choice)};
  other.graph = std::move(graph);
  other.target = plan.target;
  other.device = plan.device;
  other.options = plan.options;
  return other;
}

// Marks that one model can obey may leave another with no cut.
std::optional<Plan> plan_if_possible(const Trace& trace, const CutOptions& options) {
  try {
    return plan_step(trace, options);
  } catch (const UserError&) {
    return std::nullopt;
  } catch (const BudgetError&) {
    return std::nullopt;
  }
}

// Evenly spaced, both ends included.
std::vector<FrontierPoint> thinned(std::vector<FrontierPoint> points) {
  size_t tasks = 1;
  for (const FrontierPoint& point : points)
    tasks = std::max(tasks, point.choice.step.tasks.size() + point.choice.step.transfers.size());
  const size_t most = std::max(kMostFrontierTasks / tasks, kFewestFrontierPlans);
  if (points.size() <= most) return points;
  std::vector<FrontierPoint> kept;
  kept.reserve(most);
  for (size_t i = 0; i < most; ++i) kept.push_back(std::move(points[i * (points.size() - 1) / (most - 1)]));
  return kept;
}

void add_saving_everything(const Plan& plan, const Trace& trace, PageData& data) {
  // The plan's own graph may be chunked.
  Graph graph = prepare_graph(trace, plan.options);
  Choice choice = Partitioner(graph, plan.hardware(), plan.device, plan.options, &trace).saving_everything();
  data.add(PlanRole::Everything, beside(plan, std::move(graph), std::move(choice)));
}

void add_frontier(const Plan& plan, const Trace& trace, const CutOptions& options, PageData& data) {
  for (FrontierPoint& point : thinned(step_frontier_points(trace, options))) {
    Plan other = beside(plan, *point.graph, std::move(point.choice));
    other.options = options;
    other.options.peak_memory = other.totals.peak_bytes;
    other.chunks = std::move(point.chunks);
    data.add(PlanRole::Frontier, other);
  }
}

// With no budget, since each search for one would take as long as the whole trade-off does.
void add_distance_bases(const Trace& trace, CutOptions options, PageData& data) {
  options.saved_bytes.reset();
  options.peak_memory.reset();
  for (const double base : std::set{1.0, 1.01, 1.02, 1.05, 1.1, 1.2, 1.5, 2.0, options.base()}) {
    options.distance_base = base;
    data.add(PlanRole::DistanceBase, plan_step(trace, options));
  }
}

}  // namespace

void add_alternatives(const Plan& plan, const Trace& trace, PageData& data) {
  add_saving_everything(plan, trace, data);
  CutOptions plain{
      .device = plan.options.device, .target = plan.options.target, .host_memory = plan.options.host_memory};
  // The pytorch model has one cut, so the ways to fit a budget come from the other.
  add_frontier(plan, trace, plan.options.model == CutModel::Pytorch ? plain : plan.options, data);
  plain.model = CutModel::Pytorch;
  if (const std::optional<Plan> pytorch = plan_if_possible(trace, plain))
    data.add(PlanRole::Pytorch, *pytorch);
  add_distance_bases(trace, plan.options, data);
}

}  // namespace cutline::viewer
