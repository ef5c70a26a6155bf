#include "passes/cut/costs.h"

#include <algorithm>

namespace cutline {
namespace {

constexpr int kMostDistance = 100;
// Each level of surcharge is this many times the sum of all that ranks below it.
constexpr double kRankRatio = 1e3;
// A matmul with a smaller share of the FLOPs is ranked by its time.
constexpr double kLeastFlopShare = 1e-6;

class TrafficModel {
 public:
  TrafficModel(const CutProblem& problem, const Device& device)
      : problem_(problem), graph_(problem.graph), model_(device) {}

  double save_seconds(ValueId value) const {
    return model_.moving(static_cast<double>(problem_.bytes[value]) * (problem_.written[value] ? 1 : 2));
  }

  // An input takes no memory to keep, but recomputing from it reads it, unless backward does that anyway.
  double reread_seconds(ValueId input) const {
    int64_t bytes = 0;
    for (const NodeId id : problem_.readers[input]) {
      if (problem_.place[id] != Place::Forward) return 0;
      const Node& node = graph_.nodes[id];
      for (const ValueId operand : node.operands) {
        if (problem_.storage[operand] != input || !problem_.pays_for_inputs(id)) continue;
        const int64_t elements =
            std::min(graph_.type(operand).elements(), graph_.type(node.result()).elements());
        bytes = std::max(bytes, elements * size_of(graph_.type(input).dtype));
      }
    }
    return model_.moving(static_cast<double>(std::min(bytes, problem_.bytes[input])));
  }

  // Saving a result pays for backward's read of it, so a result that reaches memory pays for that here too.
  double rerun_seconds(NodeId id) const {
    const Node& node = graph_.nodes[id];
    const double results = model_.moving(bytes_of(graph_, node.results));
    if (node.kind() == OpKind::Call)
      return model_.seconds(work_of_call(graph_, node, problem_.reads[id])) + results;
    if (node.kind() == OpKind::Looped) {
      const ValueId operand = node.operands[node.as<op::Scatter>() ? 1 : 0];
      return computing(node, operand) + model_.moving(static_cast<double>(graph_.type(operand).bytes())) +
             2 * results;
    }
    return computing(node, node.result()) + (fuses(node.result()) ? 0 : model_.launching() + 2 * results);
  }

  // base ^ distance for each node, the distance being the fewest nodes to one that forward does not need.
  std::vector<double> distance_weights(double base) const {
    // By multiplication, because pow() differs in its last bit from one C library to the next.
    std::vector<double> powers(kMostDistance + 1, 1);
    for (int i = 1; i <= kMostDistance; ++i) powers[i] = powers[i - 1] * base;
    std::vector<int> distance(graph_.nodes.size(), kMostDistance);
    for (NodeId id = graph_.nodes.size() - 1; id >= 0; --id) {
      if (problem_.place[id] == Place::Nowhere) continue;
      if (problem_.place[id] != Place::Forward) distance[id] = 0;
      for (const ValueId value : problem_.reads[id]) {
        if (problem_.is_input(value)) continue;
        int& nearest = distance[problem_.producer(value)];
        nearest = std::min(nearest, distance[id] + 1);
      }
    }
    std::vector<double> weights(graph_.nodes.size());
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      // Distance alone must not draw backward's work into forward.
      for (const ValueId value : problem_.reads[id]) {
        if (problem_.place[id] == Place::Either && !problem_.is_input(value))
          distance[id] = std::max(distance[id], distance[problem_.producer(value)]);
      }
      weights[id] = powers[distance[id]];
    }
    return weights;
  }

 private:
  double computing(const Node& node, ValueId over) const {
    return model_.computing_in_passing(static_cast<double>(graph_.type(over).elements()) *
                                       scalar_ops_per_element(node));
  }

  bool fuses(ValueId value) const {
    return !problem_.outlasts_call[value] &&
           std::ranges::none_of(problem_.readers[value], [&](NodeId reader) {
             return problem_.place[reader] != Place::Forward && graph_.nodes[reader].kind() == OpKind::Call;
           });
  }

  const CutProblem& problem_;
  const Graph& graph_;
  CostModel model_;
};

bool can_rerun(const CutProblem& problem, NodeId id) {
  return problem.place[id] == Place::Forward || problem.place[id] == Place::Either;
}

// Returns the sum of the surcharges.
double charge_flops(const CutProblem& problem, CutCosts& costs) {
  const Graph& graph = problem.graph;
  double total = 0, least = kInfinite;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const auto flops = static_cast<double>(can_rerun(problem, id) ? matrix_flops(graph, graph.nodes[id]) : 0);
    costs.rerun[id].surcharge = flops;
    total += flops;
    if (flops > 0) least = std::min(least, flops);
  }
  costs.surcharge_per_flop = kRankRatio * costs.all_seconds / std::max(least, kLeastFlopShare * total);
  for (Cost& cost : costs.rerun) cost.surcharge *= costs.surcharge_per_flop;
  return total * costs.surcharge_per_flop;
}

void charge_marks(const CutProblem& problem, CutCosts& costs) {
  for (NodeId id = 0; id < costs.rerun.size(); ++id) {
    if (problem.rerun_mark[id] == Recompute::Never) costs.rerun[id].surcharge = kInfinite;
    if (problem.rerun_mark[id] == Recompute::Avoid) costs.rerun[id].surcharge += costs.surcharge_per_mark;
  }
  for (ValueId value = 0; value < costs.save.size(); ++value) {
    if (problem.keep_mark[value] == Recompute::Prefer) costs.save[value].surcharge = costs.surcharge_per_mark;
    if (!problem.is_input(value) && !problem.may_save(value)) costs.save[value].surcharge = kInfinite;
  }
}

}  // namespace

double CutCosts::finite_total() const {
  double total = all_seconds;
  for (const auto* list : {&save, &rerun}) {
    for (const Cost& cost : *list) total += cost.surcharge < kInfinite ? cost.surcharge : 0;
  }
  return total;
}

CutCosts traffic_costs(const CutProblem& problem, const Device& device, const CutOptions& options) {
  const Graph& graph = problem.graph;
  const TrafficModel model(problem, device);
  const std::vector<double> weights = model.distance_weights(options.base());
  CutCosts costs{.save = std::vector<Cost>(graph.values.size()),
                 .rerun = std::vector<Cost>(graph.nodes.size()),
                 .bytes = problem.bytes};
  // Never zero, so that surcharges rank even where nothing takes time.
  costs.forward_seconds = costs.all_seconds = CostModel(device).moving(1);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (!can_rerun(problem, id)) continue;
    costs.rerun[id].seconds = model.rerun_seconds(id);
    costs.forward_seconds += costs.rerun[id].seconds;
    costs.all_seconds += costs.rerun[id].seconds;
    for (const ValueId result : graph.nodes[id].results) {
      costs.save[result].seconds = model.save_seconds(result) * weights[id];
      costs.all_seconds += costs.save[result].seconds;
    }
  }
  for (const GraphInput& input : graph.inputs) {
    costs.save[input.value].seconds = model.reread_seconds(input.value);
    costs.all_seconds += costs.save[input.value].seconds;
    costs.bytes[input.value] = 0;
  }
  const double flops = options.objective == Objective::Flops ? charge_flops(problem, costs) : 0;
  costs.surcharge_per_mark = kRankRatio * (costs.all_seconds + flops);
  charge_marks(problem, costs);
  return costs;
}

}  // namespace cutline
